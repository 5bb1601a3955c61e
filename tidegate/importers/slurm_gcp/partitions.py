"""Partitions, and the options of their line in slurm.conf."""

from tidegate.importers.draft import Draft, Keys
from tidegate.importers.settings import Settings

_TIMERS = {
    "suspend_time": "SuspendTime",
    "resume_timeout": "ResumeTimeout",
    "suspend_timeout": "SuspendTimeout",
}
_A_YEAR = 365 * 86_400


def timers(settings: Settings) -> Keys:
    found = {key: settings.whole(key) for key in _TIMERS}
    return {key: seconds for key, seconds in found.items() if seconds is not None}


def partition(settings: Settings, nodesets: list[str], usual: Keys, conf: str = "partition_conf") -> Keys:
    """As in slurm-gcp, the line's own options win over the partition's settings, and those over `usual`."""
    options = settings.pairs(conf)
    names = {name.lower(): name for name in options}
    seconds = usual | timers(settings)
    for key, option in _TIMERS.items():
        if name := names.get(option.lower()):
            text = options.pop(name)
            never = text.upper() in ("INFINITE", "UNLIMITED", "NONE")
            seconds[key] = (
                -1 if never else Settings({name: text}, settings.at(conf), settings.report).whole(name)
            )
    if (seconds.get("suspend_time") or 0) < 0:
        seconds["suspend_time"] = _A_YEAR
        settings.report.warn(settings.where, "its nodes were never suspended; now they are after a year idle")
    default = any([settings.flag("default"), settings.flag("is_default")])
    if name := names.get("default"):
        default = options.pop(name).lower() in ("yes", "true")
    return {
        "nodesets": list(dict.fromkeys(nodesets)),
        "default": default or None,
        "exclusive": None,
        **seconds,
        "slurm_options": options,
    }


def exclusive(settings: Settings, key: str, placed: bool) -> bool | None:
    if placed and not settings.flag(key):
        settings.report.note(settings.where, "it is exclusive, as placement groups make it in slurm-gcp")
    return settings.flag(key) or placed or None


def tell_of_timers(draft: Draft) -> None:
    for name, keys in draft.partitions.items():
        if not keys.get("resume_timeout"):
            draft.report.note(
                f"partitions.{name}.resume_timeout",
                "600 s, not slurm-gcp's 300: a stock image installs Slurm at boot",
            )
