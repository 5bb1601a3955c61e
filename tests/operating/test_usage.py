import csv
import re

import pytest

from tests.simulation.world import Weather, config
from tidegate.controller import job_log, lives
from tidegate.controller.entries import Life

HOUR = 3_600
PRICES = "currency: €\nmachine_types:\n  c2-standard-4: {standard: 2, Spot: 0.5}\n  v3-16: 10\n"


def squeue(*jobs):
    """Each job is its fields, up to the mark that ends a row."""
    return lambda command: "".join(
        f"{'|'.join(map(str, job))}|{command[-1].rpartition('|')[2]}\n" for job in jobs
    )


@pytest.fixture
def day(start, tmp_path):
    """A VM boots for 1 hour, has one job for 1, two for 2, and idles for 4. A slice has one job for 2."""
    world = start()
    t = int(world.time.now) - 10 * HOUR
    vm, tpu = Life(1, t, t + HOUR + 4, "c2-standard-4", "spot"), Life(2, t, t, "v3-16", "standard")
    ended = [
        lives.Ended(nodes="lab-cpu-0", hosts=1, life=vm, at=t + 8 * HOUR),
        lives.Ended(nodes="lab-tpu-0", hosts=2, life=tpu, at=t + 2 * HOUR),
    ]
    lives.files(world.state_dir).append(ended * 2, world.time.now)
    jobs = [
        (1, "COMPLETED", t + HOUR, t + 4 * HOUR, 3, 1, "lab-cpu-0", "zoë", "=1+1"),
        (2, "FAILED", t + 2 * HOUR, t + 4 * HOUR, 1, 1, "lab-cpu-0", "second", "a|b\n[b]"),
        (3, "COMPLETED", t, t + 2 * HOUR, "2K", 2, "lab-tpu-[0-1]", "second", "(null)"),
        (4, "CANCELLED", t - 5, t + 60, 1, 1, "lab-cpu-0", "never-ran", "(null)"),
        (5, "COMPLETED", t, t + HOUR, 1, 1, "own-1", "elsewhere", "(null)"),
    ]
    job_log.JobLog("lab", world.state_dir, squeue(*jobs)).look(world.time.now)
    (tmp_path / "prices.yaml").write_text(PRICES)
    return world


def test_hours_and_cost_are_split_into_boot_busy_and_idle(day):
    report = day.tidegate("usage", "--prices=prices.yaml", "--json").json
    assert [list(row.values()) for row in report["rows"]] == [
        ["tpu", "v3-16", "standard", 2, 2, 0, 0, 20, 0, 0],
        ["cpu", "c2-standard-4", "spot", 8, 3, 4, 1, 4, 2, 0.5],
    ]
    assert (report["total"]["cost"], report["currency"]) == (24, "€")
    assert re.search(
        r"^total +10.00 +5.00 +4.00 +1.00 +24.00", day.tidegate("usage", "--prices=prices.yaml").out, re.M
    )


def test_jobs_share_a_machine_by_their_cpus_and_the_rest_is_no_ones(day):
    rows = day.tidegate("usage", "--by", "job, user", "--json").json["rows"]
    assert {(row["job"], row["user"]): row["hours"] for row in rows} == {
        (None, None): 5,
        (1, "zoë"): 2.5,
        (2, "second"): 0.5,
        (3, "second"): 2,
    }


def test_a_period_counts_only_the_time_inside_it(day):
    total = day.tidegate("usage", "--since=7h", "--until=5h", "--json").json["total"]
    assert total == pytest.approx({"hours": 2, "busy_hours": 1, "idle_hours": 1, "boot_hours": 0}, abs=0.001)


def test_no_name_becomes_a_formula_or_a_second_row(day):
    rows = list(csv.reader(day.tidegate("usage", "--by=account", "--csv").out.splitlines()))
    assert sorted(row[0] for row in rows[1:]) == ["", "", "'=1+1", "a|b [b]"]


def test_a_missing_price_is_named_and_never_read_as_zero(day, tmp_path):
    (tmp_path / "prices.yaml").write_bytes("\ufeffnodesets:\r\n  tpu: 1\r\n".encode())
    done = day.tidegate("usage", "--prices=prices.yaml", "--json")
    assert [row["cost"] for row in done.json["rows"]] == [2, None] and done.json["total"]["cost"] is None
    assert "lacks c2-standard-4 (spot)" in done.err


@pytest.mark.parametrize(
    ("words", "prices", "problem"),
    [
        ("--by=users", PRICES, "did you mean"),
        ("--since=31/01/2026", PRICES, "--since takes 2026-01-31"),
        ("--since=1d --until=2d", PRICES, "must be before"),
        ("--csv --json", PRICES, "not both"),
        ("", "machine_types:\n  a: $0.25\n", "line 2: machine_types.a: must be a price"),
        ("", "machine_types:\n  a: 0,25\n", "line 2: machine_types.a: must be a price"),
        ("", "machine_types:\n  a: {spot: }\n", "line 2: machine_types.a.spot: must be a price"),
        ("", "machine_types:\n  a: {sopt: 1}\n", "must be one of standard"),
        ("", "a,0.25\n", "expected YAML"),
    ],
)
def test_bad_input_is_named(day, tmp_path, words, prices, problem):
    (tmp_path / "prices.yaml").write_text(prices)
    assert problem in day.tidegate("usage", "--prices=prices.yaml", *words.split()).error


def test_a_job_that_slurm_forgets_ends_when_it_was_last_seen_even_across_a_restart(tmp_path):
    running = squeue((7, "RUNNING", 100, 9_999, 4, 1, "lab-cpu-0", "u", "a"))
    job_log.JobLog("lab", tmp_path, running).look(160)
    assert [job.end for job in job_log.running(tmp_path)] == [160]
    job_log.JobLog("lab", tmp_path, squeue()).look(5_000)
    assert [(job.id, job.end) for day in job_log.files(tmp_path).days() for job in day] == [(7, 160)]
    assert job_log.running(tmp_path) == []


class Shuffled(Weather):
    def __init__(self, chance):
        self._chance = chance

    def message_delays(self, channel):
        return [self._chance.random() * 2 for _ in range(2)]


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_hours_are_those_for_which_the_clouds_machines_ran(start, shuffled):
    world = start(config(cpu="fallbacks: [{machine_type: n2-standard-4, provisioning: spot}]"))
    world.weather = Shuffled(world.chance) if shuffled else Weather()
    ran = {}
    world.time.every(1, lambda: ran.update({m.machine_type: ran.get(m.machine_type, 0) + 1 for m in world.machines() if m.powered}))  # fmt: skip
    world.limit(machine_type="c2-standard-4", available=0)
    world.running_job("lab-cpu-0", seconds=900)
    job = world.running_job("lab-tpu-[0-1]")
    world.run(300)
    world.lose(world.machines("lab-tpu")[0])
    world.start_agent()
    world.until(lambda: job.requeues and job.state == "running")
    world.run(1_200)
    rows = world.tidegate("usage", "--json").json["rows"]
    assert {row["machine_type"]: row["hours"] * HOUR for row in rows} == pytest.approx(ran, abs=10)
    assert {row["nodeset"]: row["provisioning"] for row in rows} == {"cpu": "spot", "tpu": "standard"}
    assert all(5 <= row["boot_hours"] * HOUR <= 40 for row in rows)
