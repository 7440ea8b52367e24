"""Measures what Perigee costs beside other routers, in one run.

Each router has one worker and one CPU to itself. Two near-free engines and the client share
another CPU; all traffic is on loopback. The figures are the CPU time or the resident memory of all
the router's processes, or delays. Every answer and every stream event is checked, and one error
fails the run, unless an engine was killed; after a peer's, the others still finish. A missed target
does not fail it. Absolute figures move between runs, so compare within one.
"""

import argparse
import importlib
import os
import shlex
import shutil
import tempfile
from pathlib import Path

from driver import BenchError, command_line, report, rounds
from driver.command_line import between
from driver.rig import Rig

BENCH = Path(__file__).resolve().parent
PERF_SECONDS = 2  # a usual round is too short for a profile

EXAMPLE = """
example: one load, quickly, with a profile of each router
  bench/run.sh --loads chat_1kb --routers perigee,nginx --rounds 9 --perf /tmp/perf
  perf report --input /tmp/perf/chat_1kb.perigee.data
"""


def discover(package):
    """Each file in routers/ or loads/ is one, under the file's name."""
    names = sorted(path.stem for path in (BENCH / package).glob("[a-z]*.py"))
    return {name: importlib.import_module(f"{package}.{name}") for name in names}


def some_of(known, **groups):
    def choose(text):
        names = [n for word in text.replace(",", " ").split() for n in groups.get(word, [word])]
        if not names or not known.keys() >= set(names):
            raise argparse.ArgumentTypeError(
                f"choose from {', '.join([*known, *groups])}, not '{text}'"
            )
        return {name: known[name] for name in names}

    return {"type": choose, "default": known, "metavar": "A,B"}


def cpu_pair(text):
    allowed = os.sched_getaffinity(0)
    pair = [int(part) for part in text.split(",")]
    if len(pair) != 2 or len(allowed.intersection(pair)) != 2:
        raise argparse.ArgumentTypeError(f"needs two different CPUs out of {sorted(allowed)}")
    return pair


def parse_options():
    loads = {name: module.LOAD for name, module in discover("loads").items()}
    routers = discover("routers")
    listing = [
        "loads:",
        *(f"  {name:<25}{load.title}" for name, load in loads.items()),
        "\nrouters:",
        *(f"  {name:<25}{router.__doc__.splitlines()[0]}" for name, router in routers.items()),
        EXAMPLE,
    ]
    parser = argparse.ArgumentParser(
        prog="bench/run.sh",
        description=__doc__,
        epilog="\n".join(listing),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    speed = [name for name, load in loads.items() if load.is_speed]
    add("--loads", **some_of(loads, speed=speed), help=f"default: all. speed: {', '.join(speed)}")
    add("--routers", **some_of(routers), help="default: all")
    add("--rounds", type=between(int, 1, 1000), metavar="N", help="default: each load's own")
    add(
        "--seconds",
        type=between(float, 0.1, 3600),
        metavar="S",
        help="length of a round, after which open requests finish; default: each load's own",
    )
    add(
        "--cpus",
        type=cpu_pair,
        default=",".join(map(str, sorted(os.sched_getaffinity(0), reverse=True)[:2])),
        metavar="ROUTER,LOAD",
        help="best on two physical cores; default: %(default)s",
    )
    add(
        "--perf",
        type=Path,
        metavar="DIR",
        help="run one more round, not counted, under `perf record` into DIR/LOAD.ROUTER.data",
    )
    add(
        "--perf-args",
        type=shlex.split,
        default="-g",
        metavar="ARGS",
        help="for `perf record`; default: --perf-args=-g",
    )
    # For run.sh.
    add("--list-packages", action="store_true", help=argparse.SUPPRESS)
    add("--list-environments", action="store_true", help=argparse.SUPPRESS)
    add("--environment", nargs=2, action="append", default=[], help=argparse.SUPPRESS)
    options = command_line.parse_with_binary(parser)
    options.environments = {name: Path(folder) for name, folder in options.environment}
    options.perf_seconds = options.seconds or PERF_SECONDS
    return options


def packages(options):
    names = {name for router in options.routers.values() for name in router.PACKAGES}
    if options.perf and not shutil.which("perf"):
        names.add("linux-perf")
    return sorted(names)


def environments(options):
    return sorted({r.ENVIRONMENT for r in options.routers.values() if hasattr(r, "ENVIRONMENT")})


def run(options):
    if options.perf:
        options.perf.mkdir(parents=True, exist_ok=True)
    report.print_setup(options)
    results = {}
    with (
        tempfile.TemporaryDirectory(prefix="perigee-bench-") as folder,
        Rig(options, Path(folder)) as rig,
    ):
        rig.start()
        for name, load in options.loads.items():
            result = rounds.run(rig, name, load)
            if result.routers:
                results[name] = result
                report.print_load(name, load, result)
    report.print_targets(options.loads, results)
    if failed := [f"{peer} in {name}" for name in results for peer in results[name].failed]:
        raise BenchError(f"these failed, and have no figures: {', '.join(failed)}")


def main():
    options = parse_options()
    if options.list_packages:
        print(*packages(options))
    elif options.list_environments:
        print(*environments(options))
    else:
        command_line.run_in_order(run, options)


if __name__ == "__main__":
    main()
