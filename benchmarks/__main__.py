"""Usage: python -m benchmarks [--repeats N] [CASE...]"""

import argparse
import contextlib
import os
import platform
import statistics
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from benchmarks import cases, rig, scale
from benchmarks.cases import Figure

_REPEATED = (
    *(cases.one_node, cases.stockout, cases.preemption, cases.cold_start, cases.floors, cases.hook_cost),
    *(cases.one_wide_job, cases.exclusive_jobs),
)
_ONCE = (cases.steady_sync, cases.four_node_jobs, cases.concurrent_resumes)
_SCALES = {
    f"{word}_{size}": partial(scale.of, size, step)
    for word, step in (("all", 1), ("half", 2))
    for size in (5_000, 50_000)
}


def _report(figures: Iterable[Figure]) -> None:
    values = defaultdict(list)
    for figure in figures:
        values[figure.name, figure.unit].append(figure.value)
    for (name, unit), each in values.items():
        median, least, most = (
            f"{v:,.0f}" if v >= 100 else f"{v:.3g}" for v in (statistics.median(each), min(each), max(each))
        )
        spread = f"({least} to {most}, {len(each)} runs)" if len(each) > 1 else ""
        print(f"{name:<76}{median:>9} {unit:<6}{spread}".rstrip(), flush=True)


def main() -> None:
    known = [*(case.__name__ for case in (*_REPEATED, *_ONCE)), *_SCALES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help=f"any of {', '.join(known)}; by default, all"
    )
    given = parser.parse_args()
    if unknown := set(given.cases) - set(known):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    chosen = given.cases or known
    print(f"Medians, on a simulated cloud. {os.cpu_count()} CPUs, Python {platform.python_version()}.")
    with contextlib.ExitStack() as stack:
        small = [case for case in (*_REPEATED, *_ONCE) if case.__name__ in chosen]
        lab = stack.enter_context(rig.start(5_000)) if small else None
        for case in small:
            repeats = range(given.repeats if case in _REPEATED else 1)
            _report(figure for _ in repeats for figure in (case(lab) if lab else ()))
    for name in filter(chosen.__contains__, _SCALES):
        _report(_SCALES[name]())


if __name__ == "__main__":
    main()
