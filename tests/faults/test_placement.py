"""Placement groups: ready before their VMs, never over their size, and gone after them."""

from collections import Counter

from tests.simulation.world import Weather, config


def placed(placement, nodes=4):
    return config(cpu=f"placement: {placement}").replace("dynamic_nodes: 3", f"dynamic_nodes: {nodes}")


def groups(world):
    return sorted(Counter(str(vm.spec.get("resourcePolicies")) for vm in world.machines()).values())


def test_each_job_has_a_group_of_its_own_and_a_one_node_job_needs_none(make_world):
    world = make_world(placed("true", 5))
    jobs = [
        world.slurm.submit(nodes, seconds=1e6) for nodes in ("lab-cpu-[0-1]", "lab-cpu-[2-3]", "lab-cpu-4")
    ]
    world.until(lambda: all(job.state == "running" for job in jobs), 30)
    assert (groups(world), len(world.resources())) == ([1, 2, 2], 2)


def test_a_family_that_is_not_known_here_is_for_the_cloud_to_judge(make_world):
    world = make_world(
        placed("job, shape: {cpus: 4, memory_mb: 4096}").replace("c2-standard-4", "z9-new-4", 1)
    )
    assert (world.running_job("lab-cpu-[0-1]").requeues, groups(world)) == (0, [2])
    world.refuse(method="bulkInsert", status=400, reason="invalid", times=2, message="z9 cannot be placed")
    job = world.slurm.submit("lab-cpu-[2-3]")
    world.until(lambda: "z9 cannot be placed" in job.comment, 20)


def test_nodes_that_join_a_group_in_several_resumes_never_overfill_it(make_world):
    world = make_world(placed("{per: nodeset, max_distance: 1}", 50))
    world.cloud.settings.create_s = 5
    jobs = []
    for nodes in ("0-14", "15-29", "30-30", "31-49"):
        jobs.append(world.slurm.submit(f"lab-cpu-[{nodes}]", seconds=1e6))
        world.run(1.5)
    world.until(lambda: all(job.state == "running" for job in jobs), 90)
    assert (groups(world), sum(job.requeues for job in jobs)) == ([6, 22, 22], 0)
    assert not [data for _, data in world.published if b'"refused"' in data]
    assert {
        each["groupPlacementPolicy"]["maxDistance"] for each in world.compute.catalog.policies.values()
    } == {1}


def test_a_job_that_is_wider_than_a_group_gets_several_in_one_zone(make_world):
    world = make_world(placed("{max_distance: 1}", 50))
    world.limit(zone="us-central1-a", available=0)
    assert world.running_job("lab-cpu-[0-49]").requeues == 0
    assert (groups(world), {vm.zone for vm in world.machines()}) == ([6, 22, 22], {"us-central1-b"})


def test_the_policy_of_a_failed_resume_goes_and_those_of_a_live_job_and_of_others_stay(make_world):
    world = make_world(placed("job"))
    theirs = {"name": "tg-lab-theirs", "description": "tidegate-cluster=lab2", "groupPlacementPolicy": {}}
    world.compute.call("resourcePolicies.insert", {"project": "my-project", "region": "us-central1"}, theirs)
    world.running_job("lab-cpu-[0-1]")
    kept = world.resources()
    world.limit(available=0)
    job = world.slurm.submit("lab-cpu-[2-3]")
    world.until(lambda: job.requeues)
    world.slurm.end(job, "cancelled")
    assert (len(kept), len(world.resources())) == (2, 4)
    world.deliver("cleanup")
    world.until(lambda: world.resources() == kept, 10)


def test_a_policy_that_is_swept_just_before_its_use_is_made_again(make_world):
    class Swept(Weather):
        def before_call(self, caller, number, what):
            if what == "instances.bulkInsert" and not world.calls("bulkInsert"):
                world.compute.catalog.policies.clear()

    world = make_world(placed("nodeset"))
    world.weather = Swept()
    assert world.running_job("lab-cpu-0").requeues == 0
    assert (world.machines()[0].zone, world.calls("bulkInsert")) == ("us-central1-a", 2)
