"""soft-instructions on examples/orders.sql, beside the bare program and Callgrind."""

import json
import os
import tempfile
from pathlib import Path

import frame
from harness import ROOT
from harness.callgrind import callgrind_command, callgrind_counts

ORDERS = ROOT / "examples" / "orders.sql"
NOTHING = Path(os.devnull)
SQLITE = "sqlite3 :memory:"


def main() -> None:
    frame.require("sqlite3", "valgrind")
    counts: list[int] = []
    with tempfile.TemporaryDirectory() as name:
        output, profile = Path(name) / "result.json", Path(name) / "callgrind.out"

        def soft(gate: str, script: Path = ORDERS) -> frame.Run:
            stat = f"stat --json -o {output} -e soft-instructions --in {gate} --"
            return frame.run(frame.GATEPROF, stat, SQLITE, stdin=script)

        def inside() -> float:
            seconds = soft("sqlite3_step").cpu_s
            (gate,) = json.loads(output.read_text())["gates"]
            counts.append(gate["events"]["soft-instructions"]["total"])
            return seconds

        # CPU time has gateprof's own in it, and holds up better than wall time on a busy machine.
        figures = frame.interleave(
            {
                "bare": lambda: frame.run(SQLITE, stdin=ORDERS).cpu_s,
                "inside the gate": inside,
                "outside it": lambda: soft("sqlite3_open_v2").cpu_s,
                "the start": lambda: soft("sqlite3_open_v2", NOTHING).cpu_s
                - frame.run(SQLITE).cpu_s,
            },
            rounds=9,
        )
        start_wall_s = min(soft("sqlite3_open_v2", NOTHING).wall_s for _ in range(9))
        # Timed as people run it. Telling the rounds of `rep` apart takes options that slow it.
        plain = f"--tool=callgrind --callgrind-out-file={profile} --toggle-collect=sqlite3_step"
        callgrind_s = frame.run("valgrind", plain, SQLITE, stdin=ORDERS).cpu_s
        frame.run(callgrind_command("sqlite3_step", profile), SQLITE, stdin=ORDERS)
        total, rounds = callgrind_counts(profile)
    figures["Callgrind"] = [callgrind_s] * len(counts)
    figures["outside it, less the start"] = [
        whole - start for whole, start in zip(figures["outside it"], figures["the start"])
    ]
    frame.show(figures, "s of CPU")
    frame.ratio(figures, "inside the gate", "bare", at_most=3)
    frame.ratio(figures, "outside it", "bare")
    frame.ratio(figures, "outside it, less the start", "bare", at_most=1.05)
    frame.ratio(figures, "inside the gate", "Callgrind", at_most=0.1)
    frame.goal("the quickest run that does nothing", start_wall_s, "s of wall time", at_most=0.1)
    print(f"  counted {min(counts):,} to {max(counts):,}")
    print(f"  Callgrind counted {total:,}, and {total - rounds:,} without the rounds of rep")
    frame.finish()


main()
