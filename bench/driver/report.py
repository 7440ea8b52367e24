"""The benchmark's output, as Markdown tables."""

import os
import platform
import re
import subprocess
from pathlib import Path
from statistics import median

from driver.estimate import estimate, ratios, values

BASELINE = "nginx"
SUBJECT = "perigee"
MOST_COLUMNS = 8


def figure(number):
    if number is None:
        return "-"
    decimals = 0 if abs(number) >= 100 else 1 if abs(number) >= 10 else 2
    return f"{number:,.{decimals}f}"


def table(rows):
    """The first row is the heading. Every column but the first is aligned right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    for row in [rows[0], rule, *rows[1:]]:
        cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        print("|", " | ".join(cells), "|")
    print(flush=True)


def version(command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    found = re.search(r"\d+\.\d+(\.\d+)?", result.stdout + result.stderr)
    return found[0] if found and result.returncode == 0 else "(unknown version)"


def print_machine():
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    print(
        f"- Machine: {model[1] if model else 'unknown CPU'} ({platform.machine()}),",
        f"{os.cpu_count()} CPUs, {memory:.0f} GiB, Linux {platform.release()},",
        f"load average {os.getloadavg()[0]:.2f} at the start",
    )


def print_setup(options):
    commands = {name: router.version(options) for name, router in options.routers.items()}
    versions = (f"{name} {version(words)}" if words else name for name, words in commands.items())
    print_machine()
    print("- Routers:", ", ".join(versions))
    print("- Router on CPU {}; engines and client on CPU {}".format(*options.cpus))
    print("- Medians of interleaved rounds; a ratio is taken round by round")
    print(
        "- In brackets, the median's 95% interval; of five rounds or fewer, their range\n",
        flush=True,
    )


def with_interval(rounds, form=figure):
    found = estimate(rounds)
    interval = f" ({form(found.low)} to {form(found.high)})" if len(rounds) > 1 else ""
    return form(found.median) + interval


def middle(rounds, heading):
    """The median of the rounds that have this figure."""
    known = values(rounds, heading)
    return median(known) if known else None


def print_load(name, load, result):
    samples = result.samples
    print(f"{name}: {load.title}; rounds: {result.rounds}\n")
    if samples:
        headings = list(next(iter(samples.values()))[0].context)
        baseline = samples.get(load.baseline)
        rows = [["router", load.unit, f"times {load.baseline}", *headings]]
        for router, rounds in samples.items():
            is_compared = baseline and rounds is not baseline and min(values(baseline)) > 0
            rows.append(
                [
                    router,
                    with_interval(values(rounds)),
                    with_interval(ratios(rounds, baseline)) if is_compared else "-",
                    *(figure(middle(rounds, key)) for key in headings),
                ]
            )
        table(rows if len(rows[0]) <= MOST_COLUMNS else list(zip(*rows, strict=True)))
    for router, reason in result.left_out.items():
        print(f"**LEFT OUT: {router}**: {reason}\n", flush=True)


def verdict(rounds, most):
    found = estimate(rounds)
    is_close = found.low <= most < found.high
    return ("met" if found.median <= most else "MISSED") + (
        ", within the noise" if is_close else ""
    )


def print_targets(loads, results):
    rows = [["load", "figure", SUBJECT, "at most", "target"]]
    for name, result in results.items():
        for what, rounds, most in loads[name].targets(result.samples, result.routers):
            shown = with_interval(rounds, "{:.3f}".format) if rounds else "-"
            judged = verdict(rounds, most) if rounds else "NOT JUDGED"
            rows.append([name, what, shown, f"{most:.2f}", judged])
    if len(rows) > 1:
        table(rows)
