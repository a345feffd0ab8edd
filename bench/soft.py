"""soft-instructions on examples/orders.sql, beside the bare program and Callgrind."""

import json
import re
import tempfile
from pathlib import Path

import frame
from harness import ROOT

ORDERS = ROOT / "examples" / "orders.sql"
SQLITE = "sqlite3 :memory:"


def main() -> None:
    frame.require("sqlite3", "valgrind")
    counts: list[int] = []
    with tempfile.TemporaryDirectory() as name:
        output = Path(name) / "result.json"

        def soft(gate: str, script: Path = ORDERS) -> float:
            stat = f"stat --json -o {output} -e soft-instructions --in {gate} --"
            return frame.run(frame.GATEPROF, stat, SQLITE, stdin=script).cpu_s

        def inside() -> float:
            seconds = soft("sqlite3_step")
            (gate,) = json.loads(output.read_text())["gates"]
            counts.append(gate["events"]["soft-instructions"]["total"])
            return seconds

        figures = frame.interleave(
            {
                "bare": lambda: frame.run(SQLITE, stdin=ORDERS).cpu_s,
                "inside the gate": inside,
                "outside it": lambda: soft("sqlite3_open_v2"),
            },
            rounds=3,
        )
        tool = f"--tool=callgrind --callgrind-out-file={name}/out --toggle-collect=sqlite3_step"
        callgrind = frame.run("valgrind", tool, SQLITE, stdin=ORDERS)
        start_s = soft("sqlite3_open_v2", Path("/dev/null"))
    figures["Callgrind"] = [callgrind.cpu_s] * len(counts)
    figures["outside it, less the start"] = [seconds - start_s for seconds in figures["outside it"]]
    frame.show(figures, "s of CPU")
    frame.ratio(figures, "inside the gate", "bare", at_most=3)
    frame.ratio(figures, "outside it, less the start", "bare", at_most=1.05)
    frame.ratio(figures, "inside the gate", "Callgrind", at_most=0.1)
    frame.goal("a run that does nothing", start_s, "s", at_most=0.1)
    # Callgrind counts each round of a repeated instruction, and shows libc another CPU.
    print("  counted:", *counts, "Callgrind:", *re.findall(r"Collected : (\d+)", callgrind.stderr))
    frame.finish()


main()
