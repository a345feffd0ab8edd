"""The kernel engine: cost per span beside bpftrace, and how well that cost is taken off."""

import json
import statistics
from functools import partial
from typing import Any

import frame

frame.require("bpftrace", root=True)
LEAVES = frame.workload("leaves")[0]
CALLS = "calls=40000"


def gated(function: str, events: str, *arguments: str) -> tuple[float, Any]:
    """Nanoseconds a call as the program saw them, and the gate's events."""
    options = f"stat --engine kernel --json --in {function} -e {events} --"
    run = frame.run(frame.GATEPROF, options, [LEAVES, function, *arguments])
    return float(run.stdout), json.loads(run.stderr)["gates"][0]["events"]


def cost(function: str, events: str) -> float:
    return gated(function, events, CALLS)[0]


def bpftrace(function: str, entry: str, exit: str) -> float:
    program = f"uprobe:{LEAVES}:{function} {entry} uretprobe:{LEAVES}:{function} {exit}"
    run = frame.run(["bpftrace", "-q", "-e", program, "-c", f"{LEAVES} {function} {CALLS}"])
    return float(run.stdout.split()[0])


for function, shape, most in (
    ("moves", "the first instruction is single-stepped, the second emulated", 0.5),
    ("pushes", "the first instruction is emulated", 0.9),
):
    print(f"Time a call of a 2 ns leaf function; {shape}")
    histogram = "/@t[tid]/ { @ns = hist(nsecs - @t[tid]); delete(@t[tid]); }"
    figures = frame.interleave(
        {
            "gateprof -e task-clock": partial(cost, function, "task-clock"),
            "gateprof -e task-clock,page-faults": partial(cost, function, "task-clock,page-faults"),
            "bpftrace histogram": partial(bpftrace, function, "{ @t[tid] = nsecs; }", histogram),
            "empty probes at entry and return": partial(bpftrace, function, "{}", "{}"),
        }
    )
    frame.show(figures, "ns")
    frame.ratio(figures, "gateprof -e task-clock", "bpftrace histogram", at_most=most)


def reported(function: str, *arguments: str) -> float:
    return float(gated(function, "task-clock", *arguments)[1]["duration_time"]["per_span"]["p50"])


def bare(steps: int) -> float:
    return float(frame.run([LEAVES, "spins", f"count={steps}", "calls=5000"]).stdout)


print("What is reported, at p50")
for function, trap in (("pushes", "emulated"), ("steps", "single-stepped")):
    short = statistics.median(reported(function, "calls=10000") for _ in range(5))
    frame.goal(f"a 2 ns function, {trap}", short, "ns", at_most=300)
steps = round(20000 * 10000 / bare(10000))
figures = frame.interleave(
    {
        "a 20 us function, gated": partial(reported, "spins", f"count={steps}", "calls=5000"),
        "timed alone": partial(bare, steps),
    }
)
frame.show(figures, "ns")
frame.ratio(figures, "a 20 us function, gated", "timed alone", at_least=0.97, at_most=1.03)
frame.finish()
