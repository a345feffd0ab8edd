"""The kernel engine: time to start, memory, a thousand gates, and the split by context."""

import json
import statistics
import tempfile
from pathlib import Path

import frame

frame.require(root=True)
STAT = [frame.GATEPROF, "stat", "--engine", "kernel"]
LEAVES = frame.workload("leaves")[0]

print("From start to exit")
for point in ("exit", "syscall:read"):
    seconds = statistics.median(frame.run(STAT, f"--in {point} -- true").wall_s for _ in range(9))
    frame.goal(f"true, under --in {point}", seconds, "s", at_most=0.3)

with tempfile.TemporaryDirectory() as folder:
    source = Path(folder) / "thousand.c"
    functions = [f"f{number}" for number in range(1000)]
    source.write_text(
        "".join(f"__attribute__((noipa)) int {f}(int x) {{ return x * 3; }}\n" for f in functions)
        + f"int main(void) {{ {''.join(f'{f}(0);' for f in functions)} }}\n"
    )
    runs = [
        frame.run(STAT, "--json --in 'f[0-9]*' --", frame.workload.build(source)) for _ in range(3)
    ]
assert [gate["spans"] for gate in json.loads(runs[0].stderr)["gates"]] == [1] * 1000
frame.goal("1,000 gates from a glob", statistics.median(run.wall_s for run in runs), "s", at_most=2)

print("Peak memory")
few, many = (
    frame.run(STAT, "--in pushes --", [LEAVES, "pushes", f"calls={calls}"]).peak_mib
    for calls in (1000, 2000000)
)
frame.goal("1,000 spans", few, "MiB", at_most=64)
frame.goal("2,000,000 spans", many, "MiB", at_most=min(64, round(few + 1)))
frame.goal("1,000 gates", runs[0].peak_mib, "MiB", at_most=64)

print("Time a UDP packet over loopback")
udp = frame.workload("udp", n=200000, timed=1)
split = "--by context -e net:netif_receive_skb --"
figures = frame.interleave(
    {
        "--by context, one event": lambda: float(frame.run(STAT, split, udp).stdout),
        "alone": lambda: float(frame.run(udp).stdout),
    },
    rounds=7,
)
frame.show(figures, "ns")
frame.ratio(figures, "--by context, one event", "alone", at_most=1.15)
frame.finish()
