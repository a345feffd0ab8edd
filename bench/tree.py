"""`tree` beside the bare program, uftrace, XRay's flight recorder and Callgrind.

Arguments choose among its parts: `PYTHONPATH=tests python3 bench/tree.py sqlite recorder`.
"""

import json
import platform
import re
import shutil
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any, Callable

import frame
from harness import ROOT

ORDERS = ROOT / "examples" / "orders.sql"
SQLITE = "sqlite3 :memory:"
STEP = "--in sqlite3_step"
CALLS = 2_000_000
FUNCTIONS = 50_000
# What gcc -O2 makes of a function that calls another on one of its two paths.
FUNCTION = """.p2align 4; .type f{0}, @function; f{0}: .cfi_startproc
push %rbx; .cfi_def_cfa_offset 16; mov %rdi, %rbx; test %rdi, %rdi; jle 1f
lea -1(%rdi), %rdi; call f{1}; imul ${0}, %rax, %rax
1: add %rbx, %rax; pop %rbx; .cfi_def_cfa_offset 8; ret; .cfi_endproc; .size f{0}, . - f{0}
"""
MAIN = """.globl main; .type main, @function; main: .cfi_startproc
push %rbx; .cfi_def_cfa_offset 16; mov $10, %edi; call f0; xor %eax, %eax
pop %rbx; .cfi_def_cfa_offset 8; ret; .cfi_endproc; .size main, . - main
.section .note.GNU-stack, "", @progbits
"""


def measure(command: str, options: str, *target: Any, **streams: Path) -> tuple[frame.Run, Any]:
    """The run, and its one gate."""
    output = folder / "result.json"
    run = frame.run(frame.GATEPROF, command, "--json -o", output, options, "--", *target, **streams)
    return run, json.loads(output.read_text())["gates"][0]


def count_nodes(node: Any) -> int:
    return 1 + sum(map(count_nodes, node["children"]))


def uftrace(options: str, *target: Any, **streams: Path) -> frame.Run:
    try:
        flags = f"record --no-libcall --no-event {options} -d"
        return frame.run("uftrace", flags, folder / "uftrace", *target, **streams)
    finally:
        shutil.rmtree(folder / "uftrace", ignore_errors=True)


def sqlite() -> None:
    print("The whole tree under sqlite3_step, start to finish:")
    roots: dict[str, list[Any]] = {"tree": [], "tree --budget 10%": [], "stat": []}

    def gated(command: str) -> float:
        run, gate = measure(command, STEP, SQLITE, stdin=ORDERS)
        roots[command].append(gate.get("tree", gate)["events"]["duration_time"])
        return run.cpu_s

    figures = frame.interleave(
        {
            "bare": lambda: frame.run(SQLITE, stdin=ORDERS).cpu_s,
            "stat": lambda: gated("stat"),
            "tree": lambda: gated("tree"),
            "tree --budget 10%": lambda: gated("tree --budget 10%"),
        },
        rounds=3,
    )
    frame.show(figures, "s of CPU")
    frame.ratio(figures, "tree", "bare", at_most=3)
    frame.ratio(figures, "tree --budget 10%", "bare", at_most=1.1)
    alone = roots.pop("stat")
    for name, times in roots.items():
        share = statistics.median(a["total"] / b["total"] for a, b in zip(times, alone))
        if all(time.get("estimated") for time in times):
            frame.goal(f"{name}: the root, marked / gated alone", share, "x")
        else:
            frame.goal(f"{name}: the root / gated alone", share, "x", at_least=0.85, at_most=1.15)


def peers() -> None:
    print("The same beside its peers, which are slow enough for one round:")
    tool = f"--tool=callgrind --callgrind-out-file={folder}/out --toggle-collect=sqlite3_step"
    patches = "-P .@libsqlite3 -F sqlite3_step"
    figures = {
        "tree": [measure("tree", STEP, SQLITE, stdin=ORDERS)[0].cpu_s],
        "uftrace, which finds only named functions": [uftrace(patches, SQLITE, stdin=ORDERS).cpu_s],
        "Callgrind": [frame.run("valgrind", tool, SQLITE, stdin=ORDERS).cpu_s],
    }
    frame.show(figures, "s of CPU")
    for peer in list(figures)[1:]:
        frame.ratio(figures, "tree", peer)


def hot_spans(**parameters: Any) -> Any:
    return frame.workload("hot_spans", **{"calls": CALLS, **parameters})


def own_figure(run: frame.Run, unit: str) -> float:
    return float(re.findall(rf"([\d.]+) {unit}", run.stdout)[0])


def recorder() -> None:
    print("A call of a 2 ns function:")
    xray = "-DXRAY -fxray-instrument -fxray-instruction-threshold=1"
    cases = {
        "bare": lambda: frame.run(hot_spans()),
        "two rdtsc": lambda: frame.run(hot_spans(clock=1)),
        "tree": lambda: measure("tree", "--in run", hot_spans())[0],
        "tree --top": lambda: measure("tree", "--in run --top 1", hot_spans())[0],
        "XRay's flight recorder": lambda: frame.run(hot_spans(cc="clang", flags=xray)),
        "uftrace": lambda: uftrace("-P tiny", hot_spans(calls=CALLS // 4)),
    }

    def call_ns(case: Callable[[], frame.Run]) -> Callable[[], float]:
        return lambda: own_figure(case(), "ns")

    figures = frame.interleave({name: call_ns(case) for name, case in cases.items()})
    frame.show(figures, "ns")
    frame.ratio(figures, "tree --top", "two rdtsc", at_most=1.3)
    frame.ratio(figures, "tree --top", "XRay's flight recorder")
    frame.ratio(figures, "tree --top", "uftrace")


def many_functions() -> Any:
    source = folder / "many_functions.S"
    functions = (FUNCTION.format(i, (i + 1) % FUNCTIONS) for i in range(FUNCTIONS))
    source.write_text(".text\n" + "".join(functions) + MAIN)
    return frame.workload(source, flags="-g0")


def start() -> None:
    print(f"A program of {FUNCTIONS:,} functions that returns at once:")
    program = many_functions()

    def whole_run_s() -> float:
        run, gate = measure("tree", "--in f0", program)
        assert count_nodes(gate["tree"]) == 11, "the tree lacks some of the program's calls"
        return run.wall_s

    figures = frame.interleave(
        {"tree": whole_run_s, "uftrace": lambda: uftrace("-P .", program).wall_s}, rounds=3
    )
    frame.show(figures, "s")
    frame.goal("tree, start to finish", statistics.median(figures["tree"]), "s", at_most=2)


def memory() -> None:
    print("Memory:")
    runs = [measure("tree", "--in run", hot_spans(calls=calls))[0] for calls in (CALLS, 10 * CALLS)]
    few, many = (own_figure(run, "KiB") for run in runs)
    frame.goal("the target, for ten times the calls", many / few, "x", at_most=1.05)
    frame.goal("gateprof, the same", runs[1].peak_mib / runs[0].peak_mib, "x", at_most=1.05)
    sizes = []
    for levels in (4, 16):
        run, gate = measure("tree", "--in branch", frame.workload("call_paths", levels=levels))
        sizes.append((count_nodes(gate["tree"]), own_figure(run, "KiB")))
    (few, small_kib), (many, large_kib) = sizes
    each = 1024 * (large_kib - small_kib) / (many - few)
    frame.goal(f"the target, for each of {many:,} nodes", each, "bytes", at_most=512)


if platform.machine() != "x86_64":
    print("skipped: needs x86-64")
    sys.exit(0)
frame.require("sqlite3", "uftrace", "valgrind", "clang")
PARTS = {part.__name__: part for part in (sqlite, peers, recorder, start, memory)}
with tempfile.TemporaryDirectory() as folder_name:
    folder = Path(folder_name)
    for part_name in sys.argv[1:] or PARTS:
        PARTS[part_name]()
frame.finish()
