"""`overhead` and --budget against the CPU time that a target loses, and the error of the counts."""

import functools
import json
import statistics
from typing import Any

import frame

SIZES = {"inline": (50_000_000, 50), "kernel": (400_000, 10_000)}
results: dict[str, list[Any]] = {}


def cpu_ns(label: str, program: list[Any], flags: str | None) -> float:
    if flags is None:
        return float(frame.run(program).stdout)
    run = frame.run(frame.GATEPROF, "stat --json --in work", flags, "--", program)
    results.setdefault(label, []).append(json.loads(run.stderr))
    return float(run.stdout)


frame.require(root=True)
for engine, (calls, steps) in SIZES.items():
    program = frame.workload("tribe", "busy", calls=calls, steps=steps, waits=0)
    cases = {
        "bare": None,
        f"{engine}, no budget": f"--engine {engine}",
        f"{engine}, --budget 10%": f"--engine {engine} --budget 10%",
    }
    figures = frame.interleave(
        {name: functools.partial(cpu_ns, name, program, flags) for name, flags in cases.items()},
        rounds=3,
    )
    _, free, held = cases
    lost = [probed - bare for probed, bare in zip(figures[free], figures["bare"])]
    said = [result["overhead"]["cpu_ns"] for result in results[free]]
    truth = statistics.median(a / b for a, b in zip(said, lost))
    frame.goal(f"{engine}: overhead / CPU time lost", truth, "x", 1.25, 0.8)
    frame.ratio(figures, free, "bare")
    frame.ratio(figures, held, "bare", at_most=1.15)
    spans = statistics.median(result["gates"][0]["spans"] for result in results[held])
    frame.goal(f"{held}: estimated spans / calls", spans / calls, "x", 1.25, 0.8)
frame.finish()
