"""Whether a short function's true time lies within the uncertainty that is reported for it."""

import json
import os
import platform
import statistics
from dataclasses import dataclass

import frame

TIMES_NS = (5, 15, 32, 100, 500, 5000)
RUNS = int(os.environ.get("BENCH_REPEATS", 20))
RUN_NS = 150e6  # of the program's and the probes' time together
SPAN_COST_NS = {"inline": 100, "kernel": 3000}


@dataclass
class Reading:
    """One gate in one run, in nanoseconds of CPU time for each call of work()."""

    true: float
    total: float
    uncertainty: float
    marked: bool


def steps_for(time_ns: int) -> int:
    run = frame.run(frame.workload("timed_twins", steps=1000, calls=10_000))
    return round(time_ns * 1000 / float(run.stdout.split()[0]))


def measure(engine: str, gates: str, steps: int, calls: int) -> dict[str, Reading]:
    flags = f"stat --json --engine {engine} -e task-clock {gates} --"
    run = frame.run(frame.GATEPROF, flags, frame.workload("timed_twins", steps=steps, calls=calls))
    true = float(run.stdout.split()[0])
    times = {gate["name"]: gate["events"]["task-clock"] for gate in json.loads(run.stderr)["gates"]}
    return {
        name: Reading(true, time["total"] / calls, time["uncertainty"] / calls, "estimated" in time)
        for name, time in times.items()
    }


def judge(label: str, readings: list[Reading], must_be_close: bool) -> None:
    error = statistics.median(r.total - r.true for r in readings)
    uncertainty = statistics.median(r.uncertainty for r in readings)
    within = statistics.mean(abs(r.total - r.true) <= r.uncertainty for r in readings)
    label = f"{label}: {error:+.1f} ns off, ±{uncertainty:.1f}"
    frame.goal(label, 100 * within, "% of runs within", at_least=95)
    if must_be_close:
        close = statistics.mean(abs(r.total / r.true - 1) <= 0.1 and not r.marked for r in readings)
        frame.goal("  within 10%, and unmarked", 100 * close, "% of runs", at_least=95)


def run_engine(engine: str) -> None:
    print(f"The {engine} engine:")
    for time_ns in TIMES_NS:
        steps = steps_for(time_ns)
        calls = max(round(RUN_NS / (2 * time_ns + SPAN_COST_NS[engine]) / 1000), 10) * 1000
        must_be_close = engine == "inline" and time_ns >= 30
        alone = [measure(engine, "--in work", steps, calls) for _ in range(RUNS)]
        nested = [measure(engine, "--in work --in parent", steps, calls) for _ in range(RUNS)]
        judge(f"{time_ns} ns, alone", [run["work"] for run in alone], must_be_close)
        judge(f"{time_ns} ns, nested", [run["work"] for run in nested], must_be_close)
        judge(f"{time_ns} ns, the span around it", [run["parent"] for run in nested], False)


if platform.machine() == "x86_64":
    run_engine("inline")
frame.require(root=True)
run_engine("kernel")
frame.finish()
