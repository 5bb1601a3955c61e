"""A sync or a clean-up that finds nothing changed reads no records, and misses nothing for it."""

from functions.run.quiet import FULL_READ_SECONDS
from shared.messages import Event, encode_event
from shared.nodes import Node
from shared.stamps import Want
from tests.simulation.world import QUEUED, Losing

CPU = "lab-cpu-[0-1]"


def quiet(world):
    """Returns the list of those who read all the records from then on."""
    world.run(200)
    readers = []
    world.weather.before_call = lambda caller, _, what: what == "read_all" and readers.append(caller)
    return readers


def test_records_are_read_once_an_hour(world):
    world.running_job(CPU)
    readers = quiet(world)
    world.run(2 * FULL_READ_SECONDS)
    assert 2 <= len(readers) <= 4


def test_a_loss_with_no_audit_entry_is_found_by_the_next_sync(world):
    job = world.running_job(CPU)
    quiet(world)
    world.lose(world.machines()[0], audit=False)
    world.until(lambda: job.requeues, 65)


def test_an_orphan_goes_at_the_next_cleanup_with_the_controller_away(world):
    world.running_job(CPU, seconds=1)
    quiet(world)
    world.kill_agent()
    world.plant("lab-cpu-0")
    world.until(lambda: not world.machines(), 305)


def test_a_resume_that_is_lost_is_made_good_by_the_next_sync(world):
    quiet(world)
    world.weather = Losing("resume")
    job = world.slurm.submit(CPU)
    world.until(lambda: job.state == "running", 75)


def test_an_emptied_firestore_is_filled_again(world):
    world.running_job(CPU)
    quiet(world)
    world.wipe_firestore()
    world.until(lambda: world.documents.read_all("blocks"), 65)


def test_a_queued_request_that_the_ledger_knows_nothing_of_is_withdrawn(make_world):
    world = make_world(QUEUED)
    quiet(world)
    world.limit(available=0)
    world.deliver("resume", encode_event("lab", Event("resume", {Node("cpu", 0): Want(5)})))
    world.until(world.queue)
    world.until(lambda: not world.queue(), 130)
