"""Three narrow races, each of which one guard alone wins."""

from functions.model.errors import Cause, CloudError
from tests.simulation.world import Weather

NODE = "lab-cpu-0"


def test_a_resume_lands_while_a_sinfo_that_shows_powering_down_is_under_way(world):
    class SlowReading(Weather):
        job = None

        def after_call(self, caller, number, what):
            if what == "sinfo" and "powering_down" in node.flags and not self.job and not world.machines():
                world.slurm.update(NODE, "resume")
                self.job = world.slurm.submit(NODE, seconds=1e6)
                while not world.ids():
                    world.time.sleep(0.5)
                self.first = world.ids()

    node = world.slurm.nodes[NODE]
    world.running_job(NODE, seconds=5)
    world.weather = weather = SlowReading()
    world.until(lambda: weather.job and weather.job.state == "running")
    assert (weather.job.machines, world.calls("delete")) == (weather.first, 1), "the new VM was deleted"


def test_lists_lag_behind_a_vm_whose_delete_is_accepted_and_then_fails(world, monkeypatch):
    monkeypatch.setattr("functions.run.survey._FEW_DELETED", 0)  # as in a large suspend
    world.cloud.settings.list_lag_s = 5_000
    world.running_job(NODE, seconds=5)
    world.cloud.settings.failing_deletes = 3
    world.until(lambda: not world.status().nodes)
    assert (world.machines(), world.calls("delete")) == ([], 4)


def test_a_create_times_out_its_resend_gets_a_429_and_the_job_is_cancelled(world):
    def land_late(method, params, body):
        world.compute.call = call
        world.refuse(method="bulkInsert", status=429, reason="rateLimitExceeded", times=10_000)
        world.time.after(
            60, lambda: (world.cloud.failures.clear(), world.call("compute", method, params, body))
        )
        raise CloudError(Cause.TRANSIENT, "the call timed out")

    call = world.compute.call
    world.compute.call = lambda method, *rest: (land_late if method.endswith("bulkInsert") else call)(
        method, *rest
    )
    job = world.slurm.submit(NODE)
    world.until(lambda: world.calls("bulkInsert"))
    world.slurm.end(job, "cancelled")
    world.slurm.update(NODE, "power_down_force")
    world.run(70)
    assert world.machines() or world.calls("delete")
    world.promises.settle()
