"""why: twenty planted causes, false blame, what it costs the target, and how it scales."""

import json
import re
import tempfile
from pathlib import Path
from typing import Any

import frame
from harness.machine import Host
from harness.servers import Postgres

# The cause, one call in how many has it, and the functions that the answer must name.
PLANTED = [
    ("deep", 20, "rehash"),
    ("deep", 1000, "rehash"),
    ("pointer", 100, "compress"),
    ("spread", 50, "rebuild"),
    ("loop", 20, "scan"),
    ("loop", 500, "scan"),
    ("faults", 100, "faults"),
    ("sleep", 200, "doze"),
    ("fsync", 20, "flush_log"),
    ("mutex", 20, "update compact"),
    ("mutex", 1000, "update compact"),
    ("condition", 100, "await_answer compact"),
    ("pipe", 50, "fetch compact"),
    ("socket", 50, "fetch compact"),
    ("hog", 50, "backup"),
    ("chain", 50, "update ask_store compact"),
    ("chain", 500, "update ask_store compact"),
    ("deep mutex", 25, "rehash"),
    ("pipe pointer", 25, "fetch compact"),
    ("sleep loop", 25, "doze"),
]


def explain(folder: Path, *words: Any) -> tuple[dict[str, Any], frame.Run]:
    run = frame.run(f"env -C {folder}", frame.GATEPROF, "why --json -o why.json", *words)
    return json.loads((folder / "why.json").read_text()), run


def is_right(folder: Path, causes: str, every: int, names: str) -> bool:
    calls = max(4000, 20 * every)
    command = frame.workload("planted", *causes.split(), every=every, calls=calls, us=10000)
    answer, run = explain(folder, "--in handle --", command)
    first = hop = answer["causes"][0] if answer["causes"] else {}
    named = True
    for name in names.split():
        hop = hop.get("waited_for", {}) if name == "backup" else hop
        named &= name in hop.get("stack", ())
        hop = hop.get("waited_for", {})
    # The workload times the whole planted function, which can be in several states: `faults` also
    # unmaps its pages, and `flush_log` runs in the kernel as well as waiting for the disk.
    function = names.split()[0]
    rows = [cause for cause in answer["causes"] if cause is first or function in cause["stack"]]
    share, true = sum(cause["share"] for cause in rows), float(run.stdout)
    print(f"  {causes:<14} 1 in {every:<5} {share:4.0%} of {true:4.0%}", "" if named else "WRONG")
    return named and abs(share - true) <= 0.1


def blames_code(folder: Path) -> bool:
    answer, _ = explain(folder, "--in handle --", frame.workload("planted", "none", calls=4000))
    return any(cause["stack"] for cause in answer["causes"])


def cost(folder: Path) -> None:
    command = frame.workload("planted", "none", calls=10000, rounds=800)

    def call_us(*before: Any) -> float:
        return float(re.findall(r"a call: (\S+)", frame.run(*before, command).stderr)[0])

    why = (frame.GATEPROF, "why --in handle -o /dev/null --")
    figures = frame.interleave({"a 100 us request": call_us, "under why": lambda: call_us(*why)})
    frame.show(figures, "us")
    frame.ratio(figures, "under why", "a 100 us request", at_most=1.05)


def postgres(folder: Path) -> None:
    with Postgres(Host(folder), folder) as server:
        load = server.client_command("pgbench", "-n -S -c 2 -T 2")

        def tps(*before: Any) -> float:
            return float(re.findall(r"tps = ([\d.]+)", frame.run(*before, load).stdout)[0])

        why = (frame.GATEPROF, f"why --in PortalRun -o /dev/null -p {server.pid} --")
        figures = frame.interleave({"pgbench -S": tps, "under why": lambda: tps(*why)}, rounds=3)
    frame.show(figures, "a second")
    frame.ratio(figures, "under why", "pgbench -S", at_least=0.9)


def scale(folder: Path) -> None:
    runs = []
    for calls in (5000, 50000):
        command = frame.workload("planted", "mutex", calls=calls)
        frame.run(frame.GATEPROF, "record --waits --in handle -o", folder / "d", "--", command)
        runs.append(frame.run("time -f %M", frame.GATEPROF, "why -i", folder / "d"))
    small, large = (int(run.stderr.split()[-1]) for run in runs)
    frame.goal("ten seconds explained in", runs[1].wall_s, "s", at_most=2)
    frame.goal("its memory, against a tenth of the spans", large / small, "x", at_most=1.05)


def main() -> None:
    frame.require("time", str(Postgres.BIN / "postgres"), root=True)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        folder.chmod(0o777)
        right = sum(is_right(folder, *planted) for planted in PLANTED)
        frame.goal("planted causes that came first, within 10 points", right, "in 20", at_least=19)
        blamed = sum(blames_code(folder) for _ in range(20))
        frame.goal("runs that blamed code, with none planted", blamed, "in 20", at_most=1)
        cost(folder)
        postgres(folder)
        scale(folder)
    frame.finish()


main()
