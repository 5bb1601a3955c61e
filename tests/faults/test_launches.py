"""Each resumed node gets one machine, or is told why not, and returns to service by itself."""

import itertools

import pytest

from functions.planning import launches, requests
from shared.messages import Event, decode_feedback, encode_event
from shared.nodes import Node
from shared.stamps import Want
from tests.simulation.world import CONFIG, WITH_STATIC, Losing, Weather
from tidegate.controller.slurm.client import SlurmError

CPU = "lab-cpu-[0-1]"
LARGE = CONFIG.replace("dynamic_nodes: 3", "dynamic_nodes: 400")


def creates(world):
    return [call["time"] for call in world.cloud.calls if call["method"] in ("bulkInsert", "create")]


@pytest.mark.parametrize("nodes", [CPU, "lab-tpu-[0-1]"])
@pytest.mark.parametrize(
    ("status", "reason"),
    [(503, "backendError"), (500, "internalError"), (403, "rateLimitExceeded"), (429, "RATE_LIMIT_EXCEEDED")],
)
def test_passing_errors_are_retried_ever_more_slowly_and_fail_no_node(world, nodes, status, reason):
    world.refuse(method="bulkInsert" if nodes == CPU else "create", status=status, reason=reason, times=6)
    job = world.running_job(nodes)
    gaps = [later - earlier for earlier, later in itertools.pairwise(creates(world))]
    assert (job.requeues, len(gaps), world.calls("delete")) == (0, 6, 0)
    assert gaps[0] < 1 and gaps[-1] > 7
    assert {machine.zone for machine in world.machines()} == {
        "us-central1-a" if nodes == CPU else "us-central1-b"
    }


def test_retries_have_jitter(make_world):
    times = set()
    for seed in range(3):
        world = make_world(CONFIG, seed)
        world.refuse(method="bulkInsert", times=6)
        world.running_job(CPU)
        times.add(round(creates(world)[-1]))
    assert len(times) > 1


@pytest.mark.parametrize(("status", "reason"), [(503, "backendError"), (403, "rateLimitExceeded")])
def test_an_error_that_does_not_pass_reaches_the_job_before_resume_timeout(world, status, reason):
    world.refuse(method="bulkInsert", status=status, reason=reason, times=1_000, message="try later")
    job = world.slurm.submit(CPU)
    world.until(lambda: job.requeues, 195)
    assert "try later" in job.comment
    world.cloud.failures.clear()
    world.promises.settle()


@pytest.mark.parametrize(
    ("status", "reason", "tries"),
    [
        (403, "forbidden", 1),
        (400, "invalid", 2),
        (404, "notFound", 2),
        (403, "quotaExceeded", 2),
        (503, "insufficientCapacity", 2),
    ],
)
def test_a_refusal_reaches_the_job_at_once_and_no_offer_is_asked_twice(world, status, reason, tries):
    world.refuse(
        method="bulkInsert", status=status, reason=reason, times=1_000, message="Google's\nown words"
    )
    job = world.slurm.submit(CPU)
    world.until(lambda: job.requeues, 4)
    assert "Google's own words" in job.comment
    world.run(100)
    assert world.calls("bulkInsert") == tries
    world.slurm.end(job, "cancelled")
    world.until(lambda: world.slurm.nodes["lab-cpu-0"].state == "idle+powered_down", 65)


@pytest.mark.parametrize("nodes", [CPU, "lab-tpu-[0-1]"])
def test_a_long_stockout_leaves_no_machine_and_the_job_runs_when_it_ends(world, nodes):
    world.limit(available=0, message="none left")
    job = world.slurm.submit(nodes)
    world.run(600)
    assert not world.machines() and "none left" in job.comment and len(creates(world)) <= 10
    world.limit(available=None)
    world.promises.settle()
    assert job.state == "done"


def test_a_job_gets_all_its_nodes_from_the_next_offer_when_the_first_has_too_few(make_world):
    fallback = "dynamic_nodes: 3, fallbacks: [{machine_type: n2-standard-4, provisioning: spot}]"
    world = make_world(CONFIG.replace("dynamic_nodes: 3", fallback))
    world.limit(machine_type="c2-standard-4", available=1)
    job = world.running_job(CPU)
    assert job.requeues == 0
    offers = [(machine.zone, machine.machine_type, machine.provisioning) for machine in world.machines()]
    assert offers == [("us-central1-a", "n2-standard-4", "spot")] * 2


@pytest.mark.parametrize("partial_create_is_error", [True, False])
def test_one_node_jobs_share_a_request_and_take_what_there_is(world, partial_create_is_error):
    world.cloud.settings.partial_create_is_error = partial_create_is_error
    world.limit(zone="us-central1-a", available=2)
    jobs = [world.slurm.submit(f"lab-cpu-{n}", seconds=1e6) for n in range(3)]
    world.until(lambda: all(job.state == "running" for job in jobs), 30)
    assert [machine.zone[-1] for machine in world.machines()] == ["a", "a", "b"]
    assert world.calls("bulkInsert") == 2


@pytest.mark.parametrize("taken_name_stops_request", [True, False])
def test_an_old_vm_that_the_list_does_not_show_yet_is_replaced(world, taken_name_stops_request):
    world.running_job("lab-cpu-0", seconds=1)
    world.until(lambda: not world.machines() and not world.status().nodes)
    world.cloud.settings.taken_name_stops_request = taken_name_stops_request
    world.cloud.settings.list_lag_s = 100
    old = world.plant("lab-cpu-0")
    jobs = [world.slurm.submit(f"lab-cpu-{n}", seconds=1e6) for n in range(2)]
    world.until(lambda: all(job.state == "running" for job in jobs), 40)
    assert [machine.zone[-1] for machine in world.machines()] == ["a", "a"] and old not in world.machines()


def test_bulk_operations_in_flight_reach_the_limit_and_never_pass_it(make_world):
    world = make_world(LARGE.replace("bulk_operations: 2", "bulk_operations: 10"))
    world.cloud.settings.create_s = 10
    world.cloud.settings.bulk_limit = 500  # so that only Tidegate's own limit holds it back
    jobs, most = [], 0
    for number in range(40):
        jobs.append(world.slurm.submit(f"lab-cpu-[{number * 10}-{number * 10 + 1}]", seconds=1e6))
        world.run(0.3)
        most = max(most, len(world.compute.creating))
    world.until(lambda: all(job.state == "running" for job in jobs), 150)
    assert (most, sum(job.requeues for job in jobs)) == (10, 0)


def test_a_count_of_bulk_operations_whose_blocks_were_deleted_does_not_stop_launches(world):
    world.refuse(method="bulkInsert", times=2)
    world.cloud.settings.create_s = 30
    jobs = [world.slurm.submit(nodes) for nodes in (CPU, "lab-one-0")]
    world.until(lambda: len(world.compute.creating) == 2)
    del world.documents.stored["blocks/cpu.0"], world.documents.stored["blocks/one.0"]
    world.promises.wiped = True
    world.until(lambda: all(job.state == "done" for job in jobs))
    assert world.running_job("lab-cpu-2").requeues == 0


def test_one_nodesets_trouble_stops_no_other(world, log_entries):
    world.running_job("lab-one-0", seconds=1)
    block = world.documents.stored["blocks/one.0"]
    world.documents.stored["blocks/one.0"] = later = block._replace(fields=block.fields | {"version": 2})
    world.refuse(method="list", status=403, reason="forbidden", times=10_000)
    world.weather = Losing("resume")
    world.slurm.submit("lab-tpu-[0-1]")
    assert world.running_job(CPU).requeues == 0
    assert world.documents.stored["blocks/one.0"] is later
    assert any(entry.get("block") == "blocks/one.0" for entry in log_entries())


def test_an_event_can_launch_only_configured_nodes(world):
    wants = dict.fromkeys([Node("cpu", 3), Node("evil", 0), Node("tpu", 1)], Want(5))
    world.deliver("resume", encode_event("lab", Event("resume", wants)))
    world.run(30)
    assert not creates(world)
    assert b"has no such node" in next(data for channel, data in world.published if channel == "feedback")


def test_slurm_gets_the_address_of_the_first_of_several_nics(world):
    job = world.slurm.submit("lab-cpu-0")
    world.run(0.5)
    vm = world.plant("lab-cpu-0", nics=3)
    world.until(lambda: job.state == "running")
    assert (job.machines, world.slurm.nodes["lab-cpu-0"].address) == ([vm.id], vm.addresses[0])


def test_a_node_whose_resume_hook_never_ran_gets_its_machine_all_the_same(world):
    world.weather = Losing("resume hook")
    assert world.running_job(CPU).requeues == 0


def test_feedback_that_is_lost_is_sent_again_until_it_is_heard_and_then_no_more(world):
    world.weather = Losing("feedback")
    job = world.slurm.submit(CPU, seconds=1e6)
    world.run(70)
    world.weather = Weather()
    world.until(lambda: job.state == "running", 70)
    world.published.clear()
    blocks = world.documents.read_all("blocks")
    world.run(600)
    answers = [decode_feedback("lab", data) for channel, data in world.published if channel == "feedback"]
    assert not any(answer.feedback for answer in answers)
    assert {notice.kind for answer in answers for notice in answer.notices} == {"synced", "cleaned"}
    assert world.documents.read_all("blocks") == blocks


def test_static_nodes_keep_what_the_cloud_gives_and_ask_ever_more_slowly_for_the_rest(make_world):
    world = make_world(CONFIG.replace("dynamic_nodes: 3", "static_nodes: 16"))
    world.limit(available=1, message="only one")
    world.run(900)
    first, cpu = world.ids(), world.status().nodesets[0]
    assert (len(first), cpu.up, cpu.static_nodes) == (1, 1, 16) and "only one" in cpu.last_failure
    assert len(creates(world)) < 20
    world.limit(available=None)
    world.until(lambda: len(world.ids()) == 16)
    assert first[0] in world.ids()


def test_a_static_node_is_replaced_when_its_machine_is_lost_but_not_while_an_admin_holds_it(make_world):
    world = make_world(WITH_STATIC)
    world.until(lambda: world.slurm.nodes["lab-one-0"].running)
    world.lose(world.machines()[0])
    world.until(lambda: world.calls("bulkInsert") == 2 and world.slurm.nodes["lab-one-0"].running)
    world.promises.drain("lab-one-0", "under repair")
    world.run(15)
    world.lose(world.machines()[0])
    world.run(600)
    world.promises.settle()
    assert (world.machines(), world.slurm.nodes["lab-one-0"].reason) == ([], "under repair")


def test_a_node_whose_slurmd_hangs_is_replaced_once_slurm_gives_up_on_it(world):
    job = world.running_job("lab-cpu-0")
    world.slurm.nodes["lab-cpu-0"].machine = None
    world.machines()[0].powered = False
    world.until(lambda: job.requeues and job.state == "running")
    assert world.calls("bulkInsert", "delete") == 3


def test_stockouts_never_pause_a_nodeset_and_a_join_clears_its_failures(world):
    world.limit(available=0)
    job = world.slurm.submit("lab-cpu-0", seconds=1)
    world.until(lambda: job.requeues == 5, 2_000)
    world.limit(available=None)
    for _ in range(2):
        world.cloud.settings.slurmd_starts = False
        job.requeues = 0
        world.until(lambda job=job: job.requeues == 2 or world.status().nodesets[0].paused_until, 1_500)
        world.cloud.settings.slurmd_starts = True
        assert not world.status().nodesets[0].paused_until
        world.until(lambda job=job: job.state == "done" and not world.machines())
        job = world.slurm.submit("lab-cpu-0", seconds=1)


def test_a_paused_nodeset_launches_nothing_and_its_consoles_were_saved_before_the_deletes(world):
    world.cloud.settings.slurmd_starts = False
    job = world.slurm.submit("lab-cpu-[0-2]", count=1)
    world.until(lambda: world.status().nodesets[0].paused_until, 1_200)
    world.cloud.settings.slurmd_starts = True
    world.running_job("lab-tpu-[0-1]", seconds=1)
    world.run(250)
    assert (job.state, world.calls("bulkInsert"), world.machines()) == ("pending", 3, [])
    assert ["has booted" in path.read_text() for path in (world.state_dir / "consoles").iterdir()] == [
        True
    ] * 3
    world.promises.settle()
    assert job.state == "done"


def test_an_admins_drain_comes_back_though_the_recovery_from_resume_timeout_was_cut_short(world):
    class CutShort(Weather):
        def after_call(self, caller, number, what):
            if what == "scontrol" and "state=power_down" in world.slurm.commands[-1]:
                world.slurm.tick()
                left_as.append(node.state)
                raise SlurmError("Unable to contact slurm controller")

    node, left_as = world.slurm.nodes["lab-cpu-0"], []
    world.cloud.settings.slurmd_starts = False
    world.slurm.submit(node.name)
    world.until(world.ids)
    world.promises.drain(node.name, "bad disk")
    world.run(15)
    world.kill_agent()  # or it would act before Slurm's own ResumeTimeout
    world.until(lambda: node.base == "down")
    world.weather = CutShort()
    world.start_agent()
    world.until(lambda: left_as == ["down+powering_down"])
    world.until(lambda: (node.state, node.reason) == ("idle+drain+powering_down", "bad disk"), 60)


def test_a_node_that_slurm_forgets_after_it_was_marked_for_one_job_returns_to_service(world):
    node = world.slurm.nodes["lab-one-0"]
    world.cloud.settings.create_s = 30
    world.slurm.submit(node.name)
    world.until(lambda: "drain" in node.flags)
    world.slurm.forget_resume(node)
    world.kill_agent()
    world.set_ledger()
    world.wipe_firestore()
    world.refuse(method="aggregatedList", times=1_000)
    world.start_agent()
    world.until(lambda: "drain" not in node.flags, 30)


def test_a_resume_past_googles_cap_fills_the_room_and_sends_the_rest_before_it_lists(make_world, monkeypatch):
    monkeypatch.setattr(launches, "VMS_IN_A_REQUEST", 5)
    for name, value in (("VMS_IN_A_REQUEST", 5), ("_VMS_BEING_CREATED", 8), ("_WORTH_A_REQUEST", 2)):
        monkeypatch.setattr(requests, name, value)
    world = make_world(
        CONFIG.replace("dynamic_nodes: 3", "dynamic_nodes: 16").replace("bulk_operations: 2", "")
    )
    world.run(1)
    world.cloud.calls.clear()
    world.slurm.update("lab-cpu-[0-15]", "power_up")
    most = []
    world.until(lambda: most.append(sum(world.compute.creating.values())) or len(world.ids()) == 16)
    methods = [call["method"] for call in world.cloud.calls if call["method"] != "wait"]
    assert (max(most), methods[:5]) == (8, ["aggregatedList", *["bulkInsert"] * 4])
