"""Random histories. `make soak` runs many more of the same."""

import pytest

from tests.simulation.histories import play

BATCH = 16


def _play(seed):
    try:
        return play(seed)
    except AssertionError as error:
        raise AssertionError(
            f"seed {seed}; see it with `python -m tests.simulation.histories 1 {seed}`"
        ) from error


@pytest.mark.parametrize("first", range(0, 128, BATCH))
def test_the_promises_hold(first):
    assert sum(_play(seed) for seed in range(first, first + BATCH)) > BATCH


def test_a_history_follows_from_its_seed_alone(log_entries):
    def messages():
        return [(entry["message"], entry.get("node"), entry.get("stamp")) for entry in log_entries()]

    play(17)
    once = messages()
    play(17)
    assert len(once) > 50
    assert messages() == once * 2


RARE = {
    2927: "a nodeset is removed while its placement policy is being made",
    4277: "a run freezes after a refusal, and another sends the same create with success",
    4519: "a TPU nodeset is removed, and Firestore is emptied",
    5494: "a zone leaves the config in an outage, while a create waits for its placement policy",
    5542: "a run's time is up just as it has sent a create",
    7459: "Slurm gives a dead node another job just as its last is requeued",
    7514: "a restored ledger says that a node was to power down",
    8268: "a queued resource outlives its nodeset and its record",
    8388: "a machine has the name of a copy, and its nodeset is removed",
    9650: "Firestore is emptied under a run that waits for a create",
}


@pytest.mark.parametrize("seed", RARE, ids=RARE.values())
def test_the_promises_hold_in_a_rare_history(seed):
    _play(seed)
