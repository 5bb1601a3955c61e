"""Usage: python -m benchmarks [--repeats N] [--sync-seconds S] [CASE...]"""

import argparse
import os
import platform
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import figures, rig
from benchmarks.cases import CASES


def _run(name: str, repeats: int, sync_seconds: float) -> tuple[list[str], bool]:
    """Its rows, and whether it ran to its end."""
    case, found, failure, began = CASES[name], list[figures.Figure](), [], time.monotonic()
    rig.sleep(0)
    try:
        with case.start(case.size, 0 if case.every_sync else sync_seconds) as lab:
            for _ in range(repeats if case.repeated else 1):
                found.extend(case.measure(lab))
    except Exception as error:
        failure = [figures.row(f"`{name}`", f"**failed**: {error!r}")]
    if not sys.stdout.isatty():
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return [*figures.rows(name, found), *failure], not failure


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--repeats", type=int, default=5, help="of the cases that take seconds")
    parser.add_argument("--sync-seconds", type=float, default=60, help="in the cases that thin syncs out")
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default, all"
    )
    given = parser.parse_args()
    if unknown := set(given.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: rig.interrupted.set())
    chosen = given.cases or list(CASES)
    together = [name for name in chosen if not CASES[name].timed]
    print(f"On a simulated cloud, with {os.cpu_count()} CPUs and Python {platform.python_version()}.\n")
    print(figures.HEAD, flush=True)
    ended = []
    for group in [*([name] for name in chosen if name not in together), together]:
        with ThreadPoolExecutor(len(CASES)) as pool:
            for rows, whole in pool.map(lambda name: _run(name, given.repeats, given.sync_seconds), group):
                print(*rows, sep="\n", flush=True)
                ended.append(whole)
    return 0 if all(ended) else 1


if __name__ == "__main__":
    sys.exit(main())
