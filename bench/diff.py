"""How often `diff --fail-above` cries wolf, and how often it catches a planted slowdown."""

import os
import subprocess
import tempfile
from pathlib import Path

import frame

TRIALS = int(os.environ.get("BENCH_REPEATS", 20))


def alarms(flags: str, limit: str, old: dict[str, int], new: dict[str, int]) -> tuple[int, int]:
    """Of TRIALS: the failures of `old` against a second run of itself, and against `new`."""
    counts = [0, 0]
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.json") for name in ("same", "old", "new")]
        for _ in range(TRIALS):
            for path, job in zip(paths, (old, old, new)):
                command = frame.workload("steady", calls=500, **job)
                frame.run(frame.GATEPROF, "stat --json -o", path, flags, "--in step --", command)
            for i, other in enumerate(paths[::2]):
                diff = [frame.GATEPROF, "diff", "--fail-above", limit, paths[1], other]
                run = subprocess.run([str(word) for word in diff], capture_output=True)
                counts[i] += run.returncode != 0
    return counts[0], counts[1]


for label, flags in ("arithmetic, one run", ""), ("arithmetic, -r 5", "-r 5"):
    false, caught = alarms(flags, "duration_time=5%", {"rounds": 30_000}, {"rounds": 36_000})
    frame.goal(f"{label}: false alarms", 20 * false / TRIALS, "in 20", at_most=1)
    frame.goal(f"{label}: 20% slower caught", 20 * caught / TRIALS, "in 20", at_least=19)

# A host's other guests can slow memory-bound code by 20% for seconds on end, and nothing within
# a run tells that from a slower build. So these two have no goal.
false, caught = alarms("", "duration_time=5%", {"faults": 20}, {"faults": 24})
frame.goal("page faults, one run: false alarms on time", 20 * false / TRIALS, "in 20")
frame.goal("page faults, one run: 20% slower caught", 20 * caught / TRIALS, "in 20")

false, caught = alarms("", "page-faults=0%", {"faults": 20}, {"faults": 21})
frame.goal("counts: false alarms", 20 * false / TRIALS, "in 20", at_most=0)
frame.goal("counts: one more fault a call caught", 20 * caught / TRIALS, "in 20", at_least=20)
frame.finish()
