"""What the benchmarks share: commands, interleaved repeats, and ratios against goals.

A machine's speed drifts, so a figure is compared only with a peer's from the same round.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Mapping, NoReturn

from harness import BUILD
from harness.machine import words
from harness.workload import Workloads

GATEPROF: Path = BUILD / "gateprof"
workload = Workloads()
missed: list[str] = []


@dataclass
class Run:
    stdout: str
    stderr: str
    wall_s: float
    cpu_s: float
    peak_mib: float


def run(*parts: Any, stdin: Path = Path(os.devnull)) -> Run:
    """Run a command that must succeed. Strings are split as by a shell; lists and Paths are not."""
    argv = words(*parts)
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err, open(stdin) as source:
        start = time.perf_counter()
        child = subprocess.Popen(argv, stdin=source, stdout=out, stderr=err)
        _, status, usage = os.wait4(child.pid, 0)
        wall_s = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        stdout, stderr = (stream.read().decode(errors="replace") for stream in (out, err))
    if child.returncode:
        sys.exit(f"{' '.join(argv)} exited {child.returncode}:\n{stderr}")
    return Run(stdout, stderr, wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def require(*tools: str, root: bool = False) -> None:
    """Leave the benchmark, saying why, unless the machine can run it."""
    lacking = [tool for tool in tools if not shutil.which(tool)]
    if root and os.geteuid() != 0:
        lacking.append("root")
    if lacking:
        print(f"skipped: needs {', '.join(lacking)}")
        sys.exit(0)


def interleave(cases: Mapping[str, Callable[[], float]], rounds: int = 5) -> dict[str, list[float]]:
    """Each case's figure in each round. The order rotates, so no case always goes first."""
    names = list(cases)
    figures: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(int(os.environ.get("BENCH_REPEATS", rounds))):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            figures[name].append(cases[name]())
    return figures


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def show(figures: Mapping[str, list[float]], unit: str) -> None:
    """Print each case's median and range."""
    for name, values in figures.items():
        middle, low, high = map(number, (statistics.median(values), min(values), max(values)))
        print(f"  {name:<56} {middle:>9} {unit}  ({low} to {high})", flush=True)


def goal(
    label: str, value: float, unit: str, at_most: float | None = None, at_least: float | None = None
) -> None:
    """Print a figure, and whether it is within the bounds given."""
    bounds = [
        f"{side} {bound:g}"
        for side, bound in (("at least", at_least), ("at most", at_most))
        if bound is not None
    ]
    met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
    verdict = f"  goal {' and '.join(bounds)}: {'met' if met else 'MISSED'}" if bounds else ""
    print(f"  {label:<56} {number(value):>9} {unit}{verdict}", flush=True)
    if not met:
        missed.append(label)


def ratio(
    figures: Mapping[str, list[float]],
    ours: str,
    peer: str,
    at_most: float | None = None,
    at_least: float | None = None,
) -> None:
    """Hold the median of the rounds' ratios ours / peer against a goal."""
    value = statistics.median(a / b for a, b in zip(figures[ours], figures[peer]))
    goal(f"{ours} / {peer}", value, "x", at_most, at_least)


def finish() -> NoReturn:
    sys.exit(bool(missed))
