"""What travels over Pub/Sub: events from the controller, and feedback to it."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError, model_validator

from shared import hostlist, nodes
from shared.hostlist import MAX_NAMES
from shared.nodes import Node
from shared.stamps import MAX_STAMP, Want

VERSION = 1
MAX_BYTES = 9_000_000  # Pub/Sub takes 10 MB; a sync of the largest cluster is under 8
MAX_TEXT = 1_000
MAX_CONSOLE = 64_000
# Room for the largest cluster, and as many nodes again that have just left its config.
_MAX_WANTS = 2 * MAX_NAMES
_FEEDBACK_PER_MESSAGE = 1_000
MAX_READY = 1_000

EventKind = Literal["resume", "suspend", "sync"]
FeedbackKind = Literal["queued", "up", "failed", "lost", "gone", "ahead", "double", "console"]

_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_Stamp = Annotated[int, Field(ge=0, le=MAX_STAMP)]
_Number = Annotated[int, Field(ge=0, lt=10**9)]
_Nodeset = Annotated[str, Field(pattern=f"^{nodes.NAME_PATTERN}$", max_length=63)]
_Address = Annotated[str, Field(pattern=rf"^({_OCTET}\.){{3}}{_OCTET}$")]
_Word = Annotated[int, Field(ge=0, lt=2**32)]
_Time = Annotated[float, Field(allow_inf_nan=False)]
# first, last, stamp, floor, job, unjoined, answered; and where either is known, minutes and beside
_Run = (
    tuple[_Number, _Number, _Stamp, _Stamp, _Word, bool, bool]
    | tuple[
        _Number, _Number, _Stamp, _Stamp, _Word, bool, bool, _Word, Annotated[int, Field(ge=-1, lt=10**9)]
    ]
)


class BadMessage(ValueError):
    """No later delivery of this message can succeed."""


@dataclass(frozen=True)
class Event:
    kind: EventKind
    wants: Mapping[Node, Want]
    answered: frozenset[Node] = frozenset()  # the controller has `up` or `gone` for these wants
    probe: str = ""  # asks for a notice with this text, to show that events go round
    # For Cloud Monitoring, which the controller cannot write to: seconds from resume to slurmd, since the last sync.
    ready: tuple[float, ...] = ()


@dataclass(frozen=True)
class Feedback:
    kind: FeedbackKind
    node: Node
    stamp: _Stamp  # the want that this is about; for `ahead`, the highest stamp that the cloud has seen
    machine: str = ""
    addresses: tuple[_Address, ...] = ()  # one for each host, in worker order
    text: str = ""
    until: _Time = 0.0  # with `failed`: every offer of the nodeset is out, and it should rest until then
    fits: _Number = 0  # with that: a job of so many nodes might still get them


@dataclass(frozen=True)
class Notice:
    """What the functions did, for the controller's history. It is sent once, and no decision rests on it.

    Of an offer: `asked`, then `made` or `refused`; or `skipped`. Of the cluster: `synced`, `cleaned` and `probe`.
    """

    kind: str
    at: _Time
    nodes: str = ""  # a hostlist
    stamp: _Stamp = 0
    offer: str = ""
    machine_type: str = ""
    provisioning: str = ""
    cause: str = ""
    text: str = ""
    removed: Mapping[str, _Number] = field(default_factory=dict)  # by kind


class Answer(NamedTuple):
    feedback: list[Feedback]
    as_of: float
    notices: list[Notice]


class _Message(BaseModel):
    version: int
    cluster: str


class _EventMessage(_Message):
    kind: EventKind
    wants: dict[_Nodeset, list[_Run]]
    probe: Annotated[str, Field(max_length=100)] = ""
    ready: Annotated[tuple[_Time, ...], Field(max_length=MAX_READY)] = ()

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        runs = [run for runs in self.wants.values() for run in runs]
        if any(first > last or floor > stamp or not stamp for first, last, stamp, floor, *_ in runs):
            raise ValueError("a range runs backwards, has no stamp, or has a floor above its stamp")
        if sum(last - first + 1 for first, last, *_ in runs) > _MAX_WANTS:
            raise ValueError(f"more than {_MAX_WANTS:,} nodes")
        return self


class _FeedbackMessage(_Message):
    as_of: _Time
    feedback: list[Feedback]
    notices: list[Notice] = []

    @model_validator(mode="after")
    def _names_nodes(self) -> Self:
        numbers = [item.node.number for item in self.feedback]
        extremes = {Node(item.node.nodeset, 0) for item in self.feedback}
        extremes.update(Node("n", pick(numbers)) for pick in (min, max) if numbers)
        if any(nodes.parse("c", node.name("c")) != node for node in extremes):
            raise ValueError("no node can have such a name")
        for notice in self.notices:
            hostlist.split(notice.nodes)
        return self


def encode_event(cluster: str, event: Event) -> bytes:
    wants: dict[str, list[tuple[int, ...]]] = defaultdict(list)
    for answered in (False, True):
        some = (pair for pair in event.wants.items() if (pair[0] in event.answered) is answered)
        for nodeset, runs in nodes.runs_by_nodeset(some).items():
            wants[nodeset] += [
                (first, last, *want[:4], answered, *(want[4:] if want.minutes or want.beside >= 0 else ()))
                for first, last, want in runs
            ]
    message = {"version": VERSION, "cluster": cluster, "kind": event.kind, "wants": wants}
    message |= {key: value for key, value in (("probe", event.probe), ("ready", event.ready)) if value}
    return json.dumps(message, separators=(",", ":")).encode()


def decode_event(cluster: str, data: bytes) -> Event:
    message = _decode(_EventMessage, cluster, data)
    wants: dict[Node, Want] = {}
    answered: set[Node] = set()
    for nodeset, runs in message.wants.items():
        for first, last, stamp, floor, job, unjoined, is_answered, *rest in runs:
            run = dict.fromkeys(nodes.span(nodeset, first, last), Want(stamp, floor, job, unjoined, *rest))
            wants.update(run)
            answered.update(run if is_answered else ())
    return Event(message.kind, wants, frozenset(answered), message.probe, message.ready)


def encode_feedback(cluster: str, feedback: Sequence[Feedback], as_of: float) -> Iterator[bytes]:
    """`as_of` is a time before the records behind the feedback were read."""
    for start in range(0, len(feedback), _FEEDBACK_PER_MESSAGE):
        part = list(feedback[start : start + _FEEDBACK_PER_MESSAGE])
        message = _FeedbackMessage(version=VERSION, cluster=cluster, as_of=as_of, feedback=part)
        yield message.model_dump_json(exclude_defaults=True).encode()


def encode_notices(cluster: str, notices: Sequence[Notice]) -> Iterator[bytes]:
    """They go where feedback does."""
    for start in range(0, len(notices), _FEEDBACK_PER_MESSAGE):
        part = list(notices[start : start + _FEEDBACK_PER_MESSAGE])
        message = _FeedbackMessage(version=VERSION, cluster=cluster, as_of=0, feedback=[], notices=part)
        yield message.model_dump_json(exclude_defaults=True).encode()


def decode_feedback(cluster: str, data: bytes) -> Answer:
    message = _decode(_FeedbackMessage, cluster, data)
    return Answer(message.feedback, message.as_of, message.notices)


M = TypeVar("M", bound=_Message)


def _decode(model: type[M], cluster: str, data: bytes) -> M:
    if len(data) > MAX_BYTES:
        raise BadMessage(f"{len(data):,} bytes is over the limit of {MAX_BYTES:,}")
    try:
        header = _Message.model_validate_json(data)
        if header.version != VERSION:
            raise BadMessage(f"unknown format version {header.version}; this release reads {VERSION}")
        if header.cluster != cluster:
            raise BadMessage(f"meant for the cluster {header.cluster[:63]!r}")
        return model.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadMessage(f"malformed: {'.'.join(map(str, first['loc']))[:80]} {first['msg']}") from None


def one_line(text: str) -> str:
    """Outside text, made safe to show in Slurm, a log or a terminal."""
    printable = "".join(char if char.isprintable() else " " for char in text[: 4 * MAX_TEXT])
    return " ".join(printable.split())[:MAX_TEXT]
