"""The inline engine: a span's cost beside uftrace, XRay, bpftrace and the bare clock; its start."""

import json
import platform
import re
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import frame

CALLS = 2_000_000
STEPS = 25
COUNTERS = "page-faults,context-switches"
WITH_TRACEFS = 'mount -t tracefs none /sys/kernel/tracing 2>/dev/null; exec "$@"'
HISTOGRAM = """uprobe:{0}:tiny {{ @start[tid] = nsecs; }}
uretprobe:{0}:tiny /@start[tid]/ {{ @ns = hist(nsecs - @start[tid]); delete(@start[tid]); }}"""


def call_ns(run: frame.Run) -> float:
    return float(re.findall(r"([\d.]+) ns a call", run.stdout)[0])


def memory_kib(run: frame.Run) -> float:
    return float(re.findall(r"(\d+) KiB", run.stdout)[0])


def program(**parameters: int) -> Any:
    return frame.workload("hot_spans", **{"calls": CALLS, **parameters})


def gated(options: str, **parameters: int) -> frame.Run:
    flags = f"stat --json --engine inline {options} --"
    return frame.run(frame.GATEPROF, flags, program(**parameters))


def p50_ns(run: frame.Run) -> float:
    return float(json.loads(run.stderr)["gates"][0]["events"]["duration_time"]["per_span"]["p50"])


def uftrace(options: str, calls: int, steps: int = 0) -> float:
    with tempfile.TemporaryDirectory() as folder:
        flags = f"record --no-libcall --no-event -P {'chain' if steps else 'tiny'} {options} -d"
        command = program(calls=calls, steps=steps)
        return call_ns(frame.run("uftrace", flags, Path(folder) / "data", command))


def xray() -> float:
    flags = "-DXRAY -fxray-instrument -fxray-instruction-threshold=1"
    return call_ns(frame.run(frame.workload("hot_spans", cc="clang", flags=flags, calls=CALLS)))


def bpftrace() -> float:
    command = [str(word) for word in program(calls=50_000)]
    script = ["bpftrace", "-e", HISTOGRAM.format(command[0]), "-c", " ".join(command)]
    return call_ns(frame.run("unshare --mount", ["sh", "-c", WITH_TRACEFS, "sh"], script))


def cost() -> None:
    print("A call of a 2 ns function:")
    figures = frame.interleave(
        {
            "bare": lambda: call_ns(frame.run(program())),
            "two rdtsc": lambda: call_ns(frame.run(program(clock=1))),
            "two fenced reads": lambda: call_ns(frame.run(program(clock=2))),
            "time": lambda: call_ns(gated("--in tiny -e duration_time")),
            "two threads": lambda: call_ns(gated("--in tiny -e duration_time", threads=2)),
            "with counters": lambda: call_ns(gated(f"--in tiny -e {COUNTERS}")),
            "nested, default events": lambda: call_ns(gated("--in tiny --in run")),
            "with --if": lambda: call_ns(gated("--in tiny --if arg0")),
            "turned down by --if": lambda: call_ns(gated("--in tiny --if arg0==0")),
            "XRay": xray,
            "uftrace": lambda: uftrace("", CALLS // 4),
            "uftrace with faults": lambda: uftrace("-T tiny@read=page-fault", CALLS // 20),
            "bpftrace": bpftrace,
        }
    )
    frame.show(figures, "ns")
    frame.ratio(figures, "time", "uftrace", at_most=0.33)
    frame.ratio(figures, "time", "two rdtsc", at_most=2)
    frame.ratio(figures, "time", "bpftrace")
    frame.ratio(figures, "with counters", "uftrace with faults", at_most=0.1)
    frame.ratio(figures, "two threads", "time", at_most=1.1)
    frame.ratio(figures, "nested, default events", "two fenced reads", at_most=1.3)
    frame.ratio(figures, "nested, default events", "uftrace", at_most=0.4)
    frame.ratio(figures, "nested, default events", "XRay")
    frame.ratio(figures, "with --if", "two fenced reads", at_most=1.8)


def cost_with_fences() -> None:
    """A span that is long enough to be timed by itself has fences around each reading."""
    print("A call of a 30 ns function, with the default events:")
    figures = frame.interleave(
        {
            "bare": lambda: call_ns(frame.run(program(steps=STEPS))),
            "two fenced reads": lambda: call_ns(frame.run(program(steps=STEPS, clock=2))),
            "alone": lambda: call_ns(gated("--in chain", steps=STEPS)),
            "nested": lambda: call_ns(gated("--in chain --in run", steps=STEPS)),
            "with --if": lambda: call_ns(gated("--in chain --if arg0", steps=STEPS)),
            "uftrace": lambda: uftrace("", CALLS // 4, STEPS),
        }
    )
    frame.show(figures, "ns")
    for name in ("alone", "nested", "with --if"):
        frame.ratio(figures, name, "two fenced reads")
        frame.ratio(figures, name, "uftrace")


def accuracy() -> None:
    print("What is reported:")
    frame.goal("the 2 ns function, p50", p50_ns(gated("--in tiny")), "ns", at_most=10)
    steps = round(1000 * 1000 / call_ns(frame.run(program(calls=20_000, steps=1000))))
    figures = frame.interleave(
        {
            "1 us, p50": lambda: p50_ns(gated("--in chain", calls=50_000, steps=steps)),
            "1 us, bare": lambda: call_ns(frame.run(program(calls=50_000, steps=steps))),
        }
    )
    frame.show(figures, "ns")
    frame.ratio(figures, "1 us, p50", "1 us, bare", at_least=0.97, at_most=1.03)


def start() -> None:
    print("Starting:")
    figures = frame.interleave(
        {
            "gated": lambda: gated("--in tiny", calls=10).wall_s * 1000,
            "bare": lambda: frame.run(program(calls=10)).wall_s * 1000,
        },
        rounds=15,
    )
    added = statistics.median(a - b for a, b in zip(figures["gated"], figures["bare"]))
    frame.goal("added to a run, start to finish", added, "ms", at_most=30)
    few, many = (memory_kib(gated("--in tiny", calls=1000, threads=n)) for n in (128, 256))
    frame.goal("memory for each thread, its own stack included", (many - few) / 128, "KiB", 1024)


def share() -> None:
    print("Functions that can be patched:")
    for name in ("libsqlite3.so.0", "libzstd.so.1", "/usr/bin/python3"):
        load = f"import ctypes; '{name}'.startswith('lib') and ctypes.CDLL('{name}')"
        flags = f"stat --json --engine inline -e duration_time --in {name}:* --"
        run = frame.run(frame.GATEPROF, flags, ["/usr/bin/python3", "-c", load])
        totals = [g["events"]["duration_time"]["total"] for g in json.loads(run.stderr)["gates"]]
        patched = sum(total is not None for total in totals)
        label = f"{name}, {patched} of {len(totals)}"
        frame.goal(label, 100 * patched / len(totals), "%", at_least=90)


if platform.machine() != "x86_64":
    print("skipped: needs x86-64")
    sys.exit(0)
frame.require("uftrace", "bpftrace", "clang", root=True)
cost()
cost_with_fences()
accuracy()
start()
share()
frame.finish()
