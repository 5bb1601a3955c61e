"""Faults that strike calls, hooks and messages at random."""

from functions.model.errors import Cause, CloudError
from tests.simulation.scheduler import Killed
from tests.simulation.weather import Weather
from tidegate.controller.slurm.client import SlurmError
from tidegate.local.scenario import ApiError

ERRORS = [(503, "backendError"), (403, "rateLimitExceeded"), (500, "internalError")]


class Storm(Weather):
    """Each history draws its own mix, since with every fault at once little ever gets as far as running."""

    def __init__(self, world, chance, longest_delay):
        self._world = world
        self._chance = chance
        self._longest_delay = longest_delay
        kinds = ["hook", "message", "crash", "freeze", "error", "agent", "slurm", "batch"]
        self.rates = {kind: chance.choice([0, 0, 0.3, 1]) for kind in kinds}
        self.last_delay_ends = 0.0

    @property
    def boot_seconds(self):
        return self._chance.choice([2, 5, 20, 20, 215 if self.rates["slurm"] else 5])

    def _strikes(self, kind, rate):
        return self._chance.random() < self.rates[kind] * rate

    def _delay(self):
        seconds = self._chance.choice([2, 15, 70, self._longest_delay]) * self._chance.random()
        self.last_delay_ends = max(self.last_delay_ends, self._world.time.now + seconds)
        return seconds

    def _delays(self, kind):
        if not self._strikes(kind, 0.6):
            return [0.05]
        return self._chance.choice([[], [self._delay()], [self._delay()], [0.05, self._delay()]])

    def hook_delays(self, name):
        return self._delays("hook")

    def message_delays(self, channel):
        return self._delays("message")

    def before_call(self, caller, number, what):
        if self._strikes("freeze", 0.01):
            self._world.time.sleep(self._delay())
        self.after_call(caller, number, what)

    def after_call(self, caller, number, what):
        if caller != "agent":
            if self._strikes("crash", 0.01):
                raise Killed
            if self._strikes("error", 0.03):
                raise CloudError(Cause.TRANSIENT, "the connection was reset")
        elif self._strikes("agent", 0.01):
            self._world.kill_agent()
            self._world.time.after(self._delay() / 4, self._world.start_agent)
            raise Killed
        elif self._strikes("slurm", 0.03):
            raise ConnectionError if what == "publish" else SlurmError("Unable to contact slurm controller")
        elif self._strikes("freeze", 0.01):
            self._world.time.sleep(self._delay() / 4)

    def before_batched_call(self, method):
        if self._strikes("batch", 0.25):
            raise ApiError(*self._chance.choice(ERRORS), "This call of the batch was refused.")

    def batch_answer(self, content):
        if self._strikes("batch", 0.2):
            return content[: self._chance.randrange(len(content))]
        if self._strikes("batch", 0.3):
            boundary = content[: content.index(b"\r\n")]
            _, *parts, end = content.split(boundary)
            return boundary.join([b"", *(part for part in parts if self._chance.random() < 0.5), end])
        return content

    def slurm_output(self, output):
        return output[: self._chance.randrange(len(output))] if self._strikes("slurm", 0.05) else output
