"""The product's functions, and their way to the local cloud."""

import json
import math
from functools import partial

from greenlet import getcurrent

from functions import handlers
from functions.google import direct
from functions.model import errors
from functions.model.errors import CloudError
from functions.run.services import Services
from shared.clock import Clock
from tests.simulation.scheduler import Killed
from tests.support import discovery
from tests.support.memory import copied
from tidegate.local import batches
from tidegate.local.scenario import ApiError
from tidegate.local.web import Request, json_response


class Functions:
    def __init__(self, world, check_replies):
        self._world = world
        self._check_replies = check_replies
        self._clock = Clock(lambda: world.time.now, world.time.sleep, world.chance)
        self._tasks = {}  # in order, so that a seed repeats

    def kill(self):
        for task in list(self._tasks):
            self._world.time.kill(task)

    def invoke(self, channel, data, attempt):
        world = self._world
        world.runs[channel] += 1
        self._tasks[task := getcurrent()] = None
        background = _Background(world.time)
        try:
            services = self.services(channel, background)
            if channel == "cleanup":
                world.cleanups.append(handlers.cleanup(services))
            elif channel == "instance-lost":
                handlers.instance_lost(services, data)
            else:
                handlers.event(services, channel, data, world.published_at.get(data, world.time.now))
        except (Killed, CloudError):
            again = world.redeliver and attempt < 5 and channel != "cleanup"
            for delay in world.weather.message_delays(channel) if again else ():
                world.deliver(channel, data, 10 + delay, attempt + 1)
        finally:
            background.close()
            world.runs[channel] -= 1
            del self._tasks[task]

    def services(self, channel, background=None):
        world, background = self._world, background or _Background(self._world.time)
        outside = partial(world.outside, channel, [0])
        stored_at = [world.time.now]  # when it last began a call to Firestore

        def firestore(*args):
            stored_at[0] = world.time.now
            return outside(*args)

        def api(service, method, params, body=None):
            try:
                return outside(method, self._api, service, method, params, body, stored_at[0])
            except CloudError:
                world.promises.waivers.call_failed(params)
                if method.endswith(("instances.list", "nodes.list")):
                    world.promises.waivers.listing_failed(params)
                raise

        def each(function, items):
            return [function(item) for item in items]

        return Services(
            cluster=world.read_config(),
            latest=world.read_config,
            compute=partial(api, "compute"),
            batch=partial(direct.batch, lambda body: outside("batch", self._batch, body, stored_at[0]), each),
            tpu=partial(api, "tpu"),
            documents=_Proxy(world.documents, firestore),
            publish=partial(outside, "publish", world.publish),
            clock=self._clock,
            each=each,
            background=lambda: background,
        )

    def _api(self, service, method, params, body, stored_at):
        try:
            return copied(self.call(service, method, params, body, stored_at))
        except ApiError as error:
            classify = errors.from_compute if service == "compute" else errors.from_tpu_reply
            raise classify(error.status, [error.reason], error.message) from None

    def _batch(self, body, stored_at):
        weather = self._world.weather

        def call(request):
            project, _, zone, _, *instance = request.path.split("/")[4:]
            method = "instances." + {"POST": "insert"}.get(request.verb, request.verb.lower())
            params = {
                "project": project,
                "zone": zone,
                **request.query,
                **({"instance": instance[0]} if instance else {}),
            }
            try:
                weather.before_batched_call(method)
                sent = json.loads(request.body) if request.body else None
                return json_response(self.call("compute", method, params, sent, stored_at))
            except ApiError as error:
                return json_response(error.body("compute"), error.status)

        reply = batches.serve(Request("POST", "", {}, {"content-type": direct.BATCH_TYPE}, body), call)
        return reply.headers["Content-Type"], weather.batch_answer(reply.body)

    def call(self, service, method, params, body=None, stored_at=math.inf):
        world = self._world
        discovery.check_request(service, method, params, body)
        world.cloud.advance()
        with world.promises.watch_call(method, params, body, world.time.now - stored_at):
            reply = (world.compute if service == "compute" else world.tpu).call(method, params, body)
        if method.endswith(".wait") and reply["status"] != "DONE":
            bell = _Bell(world.time)
            world.compute.operations.when_done(reply, bell.ring)
            bell.wait(world.cloud.settings.wait_s)
        if self._check_replies:
            discovery.check_reply(service, method, reply)
        return reply


class _Bell:
    """For one task to wait on once."""

    def __init__(self, time):
        self._time, self._sleeper = time, None

    def ring(self):
        if self._sleeper is not None:
            self._time.wake(self._sleeper)
        self._sleeper = None

    def wait(self, seconds):
        self._sleeper = getcurrent()
        self._time.after(seconds, self.ring)
        self._time.park()


class _Background:
    """A call that is killed takes its whole function with it."""

    def __init__(self, time):
        self._time, self._tasks, self._ended, self._bell = time, [], [], _Bell(time)

    def start(self, call):
        def run():
            try:
                ending = call(), None
            except Killed as error:
                ending = None, error
            self._ended.append(ending)
            self._bell.ring()

        self._tasks.append(self._time.spawn(run))

    def results(self, seconds):
        if seconds and not self._ended:
            self._bell = _Bell(self._time)
            self._bell.wait(seconds)
        ended, self._ended = self._ended, []
        if error := next((error for _, error in ended if error), None):
            raise error
        return [result for result, _ in ended]

    def close(self):
        for task in self._tasks:
            self._time.after(0, partial(self._time.kill, task))


class _Proxy:
    def __init__(self, target, outside):
        self._target = target
        self._outside = outside

    def __getattr__(self, name):
        return partial(self._outside, name, getattr(self._target, name))
