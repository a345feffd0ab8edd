"""What recording costs the target, and how soon it is over, beside perf record."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Callable

import frame

RATE = "-e cpu-clock -F 10000"
STACKS = {
    "no stacks": ("", ""),
    "frame pointers": ("--call-graph fp", "--call-graph fp"),
    "DWARF": ("--call-graph dwarf,8192", "--call-graph dwarf,8192"),
    "-g beside perf's DWARF": ("-g", "--call-graph dwarf,8192"),
}
PERIODS = [100_000 + 30_000 * n for n in range(16)]


def target_ms(*recorder: object) -> float:
    """The target times itself, so that neither tool's start and end are in the figure."""
    command = frame.workload("sampled", "timed", turns=400_000_000)
    return float(frame.run(*recorder, command).stdout.split()[0]) / 1e6


def wall_ms(*command: object) -> float:
    return frame.run(*command).wall_s * 1000


def timers(periods: list[int]) -> str:
    return "-e " + ",".join(f"cpu-clock/period={period},name=p{period}/" for period in periods)


def main(output: Path) -> None:
    ours, perf = (frame.GATEPROF, "record -o", output), ("perf record -N -o", output)

    for label, (our_flags, perf_flags) in STACKS.items():
        print(f"the target's run time, sampled 10,000 times a second: {label}")
        cases: dict[str, Callable[[], float]] = {
            "alone": target_ms,
            "gateprof": partial(target_ms, *ours, RATE, our_flags, "--"),
            "perf": partial(target_ms, *perf, RATE, perf_flags, "--"),
        }
        figures = frame.interleave(cases, rounds=7)
        frame.show(figures, "ms")
        # The kernel does the same work for both, so a tie must pass in spite of noise.
        frame.ratio(figures, "gateprof", "perf", at_most=1.02)

    print("record -- true")
    cases = {
        "gateprof": partial(wall_ms, *ours, "-- true"),
        "perf": partial(wall_ms, *perf, "-- true"),
    }
    figures = frame.interleave(cases)
    frame.show(figures, "ms")
    frame.ratio(figures, "perf", "gateprof", at_least=3)

    print("the target's run time under 16 periods from 100 to 550 us")
    cases = {
        "the finest alone": partial(target_ms, *ours, timers(PERIODS[:1]), "--"),
        "16 on one sampler": partial(target_ms, *ours, "--share-sampler", timers(PERIODS), "--"),
        "perf with 16 events": partial(target_ms, *perf, timers(PERIODS), "--"),
    }
    figures = frame.interleave(cases)
    frame.show(figures, "ms")
    frame.ratio(figures, "16 on one sampler", "the finest alone", at_most=1.1)
    frame.ratio(figures, "perf with 16 events", "the finest alone")


frame.require("perf")
with tempfile.TemporaryDirectory() as folder:
    main(Path(folder) / "perf.data")
frame.finish()
