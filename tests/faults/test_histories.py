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
