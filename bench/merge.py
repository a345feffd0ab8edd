"""Merging takes time in proportion to the number of results."""

import tempfile
from pathlib import Path

import frame

with tempfile.TemporaryDirectory() as folder:
    first = Path(folder, "first.json")
    command = frame.workload("steady", calls=2000, rounds=5000, faults=2)
    frame.run(frame.GATEPROF, "stat --json -o", first, "--in step --in multiply --", command)
    text = first.read_text()
    paths = [Path(folder, f"{rank}.json") for rank in range(10_000)]
    for rank, path in enumerate(paths):
        path.write_text(text.replace('"pid":', f'"rank": {rank}, "pid":', 1))

    def merge(count: int) -> float:
        """The mean over all the files, so that both cases last as long and meet the same noise."""
        batches = [paths[start:][:count] for start in range(0, len(paths), count)]
        runs = [frame.run(frame.GATEPROF, "merge -o /dev/null", batch) for batch in batches]
        return sum(run.cpu_s for run in runs) / len(runs)

    figures = frame.interleave({"1,000": lambda: merge(1000), "10,000": lambda: merge(10_000)}, 3)

print(f"merging results of {len(text):,} bytes, in CPU time")
frame.show(figures, "s")
frame.goal("1,000 results, slowest round", max(figures["1,000"]), "s", at_most=2)
frame.ratio(figures, "10,000", "1,000", at_most=11)
frame.finish()
