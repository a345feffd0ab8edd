"""What one gate adds to a run of Debian's clang, which loads 180 MB of libraries."""

import tempfile
from pathlib import Path
from typing import Callable

import frame

GATES = {"in clang's own library": "clang::ParseAST", "in libc": "malloc"}

frame.require("clang", root=True)
with tempfile.TemporaryDirectory() as folder:
    source = Path(folder, "empty.c")
    source.write_text("int main(void) { return 0; }")
    compiling = ["clang", "-c", str(source), "-o", f"{folder}/empty.o"]

    def stat(engine: str, point: str) -> frame.Run:
        flags = f"stat --engine {engine} -e page-faults -o /dev/null --in {point} --"
        return frame.run(frame.GATEPROF, flags, compiling)

    def seconds(engine: str, point: str) -> Callable[[], float]:
        return lambda: stat(engine, point).wall_s

    def own_peak_mib(engine: str, point: str) -> float:
        """gateprof's own, as a last child reads it: wait4() would give clang's if that is more."""
        script = f"{' '.join(compiling)}; grep VmHWM /proc/$PPID/status"
        flags = f"stat --engine {engine} -e page-faults -o /dev/null --in {point} -- sh -c"
        return int(frame.run(frame.GATEPROF, flags, [script]).stdout.split()[1]) / 1024

    cases = {
        f"{engine} engine, a gate {where}": (engine, point)
        for engine in ("inline", "kernel")
        for where, point in GATES.items()
    }
    timed = {name: seconds(*case) for name, case in cases.items()}
    figures = frame.interleave({"clang alone": lambda: frame.run(compiling).wall_s, **timed})
    frame.show(figures, "s")
    for name, case in cases.items():
        added = sorted(ours - bare for ours, bare in zip(figures[name], figures["clang alone"]))
        # The goal is the default engine's. The kernel's takes about that long on any program.
        goal_s = 0.3 if case[0] == "inline" else None
        frame.goal(f"{name} adds", added[len(added) // 2], "s", at_most=goal_s)
        frame.goal(f"{name} adds", own_peak_mib(*case), "MiB", at_most=100)
frame.finish()
