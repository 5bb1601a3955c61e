"""The jobs of a random history."""

from functools import partial

_MOST_WAITING = 3
_CROWD = 16  # nodes; a nodeset of so many gets bursts and streams


class Load:
    def __init__(self, world, chance):
        self._world = world
        self._chance = chance
        self._cpus = world.cluster.nodesets["cpu"].size
        crowded = [self.submit, self.burst, self.burst, self.stream, self.stream, self.room_for_some]
        self.events = crowded if self._cpus >= _CROWD else [self.submit] * 5

    def _has_room(self):
        return sum(job.state == "pending" for job in self._world.slurm.jobs) < _MOST_WAITING

    def _nodes(self, nodeset):
        return [name for name in self._world.slurm.nodes if name.startswith(f"lab-{nodeset}-")]

    def _add(self, nodeset, width, seconds):
        if nodes := self._nodes(nodeset):
            kind = self._chance.choice([{}, {}, {}, {"requeue": False}, {"batch": False}])
            job = self._world.slurm.submit(",".join(nodes), min(width, len(nodes)), seconds, **kind)
            self._world.promises.unwilling.update(() if job.requeue else [job])

    def submit(self):
        nodeset = self._chance.choice(["cpu", "cpu", "cpu", "tpu", "one"])
        most = len(self._nodes(nodeset)) or 1
        # In a large cluster, an array or some small jobs come as often as a wide one.
        count = self._chance.choice([1, 1, 5, 40]) if most > 100 else 1
        width = self._chance.randint(1, most if count == 1 else 200 // count**2 + 1)
        for _ in range(count if self._has_room() else 0):
            self._add(nodeset, width, self._chance.choice([3, 10, 40, 200]))

    def _small_jobs(self, seconds_apart):
        for number in range(self._chance.randint(6, 14) if self._has_room() else 0):
            job = partial(
                self._add, "cpu", self._chance.choice([1, 2, 2, 3, 4]), self._chance.choice([3, 10, 40])
            )
            self._world.time.after(number * seconds_apart, job)

    def burst(self):
        """Slurm resumes them all in one call of the hook."""
        self._small_jobs(0)

    def stream(self):
        self._small_jobs(self._chance.choice([0.4, 1, 3]))

    def room_for_some(self):
        for zone in ("us-central1-a", "us-central1-b"):
            self._world.limit(zone=zone, available=self._chance.choice([0, 3, 5, 10]))
