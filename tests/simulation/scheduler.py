"""Running blocking code on a simulated clock."""

import heapq
import itertools

from greenlet import getcurrent, greenlet


class Killed(BaseException):
    """Passes through every handler in the product, as SIGKILL would."""


class Scheduler:
    def __init__(self):
        self.now = 1_800_000_000.0
        self._main = getcurrent()
        self._queue = []
        self._serial = itertools.count()
        self._tasks = {}
        self._end = self._next_look = self.now  # of the present `run`

    def after(self, seconds, action):
        heapq.heappush(self._queue, (self.now + seconds, next(self._serial), action))

    def every(self, seconds, action):
        def repeat():
            action()
            self.after(seconds, repeat)

        self.after(seconds, repeat)

    def spawn(self, function, delay=0.0):
        def body():
            try:
                function()
            except Killed:
                pass
            finally:
                del self._tasks[task]

        task = greenlet(body, self._main)
        self._tasks[task] = None
        self.wake(task, delay)
        return task

    def wake(self, task, delay=0.0):
        self.after(delay, lambda: task.dead or task.switch())

    def park(self):
        """Until someone wakes this task."""
        self._main.switch()

    def sleep(self, seconds):
        then = self.now + seconds
        if self.now < self._next_look and then <= self._end and self._queue and then < self._queue[0][0]:
            self.now = then  # nothing else would have happened meanwhile
        else:
            self.wake(getcurrent(), seconds)
            self.park()

    def kill(self, task):
        if not task.dead:
            task.throw(Killed) if task else task.throw()

    def close(self):
        for task in list(self._tasks):
            self.kill(task)

    def run(self, seconds, until=lambda: False):
        """Returns whether `until` came true."""
        self._end = end = self.now + seconds
        self._next_look = self.now
        while self._queue and self._queue[0][0] <= end:
            if self.now >= self._next_look:
                if until():
                    return True
                self._next_look = self.now + 0.5
            self.now, _, action = heapq.heappop(self._queue)
            action()
        self.now = end
        return bool(until())
