"""The places where a fault can strike."""


class Weather:
    """What goes wrong. This one is fair: subclasses, or a test's assignments, make it worse."""

    boot_seconds = 5.0

    def hook_delays(self, name):
        """One for each time that the hook runs."""
        return [0.05]

    def message_delays(self, channel):
        """One for each delivery."""
        return [0.05]

    def before_call(self, caller, number, what):
        """May sleep, or raise Killed or the caller's own error."""

    def after_call(self, caller, number, what):
        """Likewise, once the call has taken effect."""

    def before_batched_call(self, method):
        """May raise ApiError, which refuses this one call of an HTTP batch."""

    def batch_answer(self, content):
        """What arrives of a batch's answer, once its calls have taken effect."""
        return content

    def slurm_output(self, output):
        return output


class Losing(Weather):
    def __init__(self, *lost):
        """The channels whose messages never arrive, and with " hook" added, the hooks that never run."""
        self._lost = lost

    def hook_delays(self, name):
        return [] if f"{name} hook" in self._lost else [0.05]

    def message_delays(self, channel):
        return [] if channel in self._lost else [0.05]
