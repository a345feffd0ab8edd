"""Every function of a program has its true count or a mark, however the program was built.

A seeded part runs by default. GATEPROF_MATRIX=whole runs every build and more csmith programs,
and with -s the shares that are exact are printed at the end.
"""

import os
import random
import re
import shutil
import subprocess
from collections import Counter, defaultdict

import pytest

from harness import matrix
from harness.program import parse_json

WHOLE = os.environ.get("GATEPROF_MATRIX") == "whole"
BUILDS = list(matrix.builds())
SHUFFLED = random.Random(15).sample(BUILDS, len(BUILDS))
C_BUILDS = [build for build in BUILDS if build.compiler in ("gcc", "clang")]
TWINS = ("apples", "pears", "shop::Crate<shop::Pear>::put", "shop::Crate<shop::Plum>::put")

pytestmark = pytest.mark.needs("root", "x86_64")


def covering_part():
    """Seeded builds in which every compiler, level, linker and form occurs."""
    missing = {item for build in BUILDS for item in vars(build).items()}
    for build in SHUFFLED:
        if missing & set(vars(build).items()):
            missing -= set(vars(build).items())
            yield build


@pytest.fixture(scope="module")
def outcomes():
    """How many gates were exact, marked or refused, by compiler and kind of function."""
    table = defaultdict(Counter)
    yield table
    for (group, kind), counts in sorted(table.items()):
        total = sum(counts.values())
        shares = ", ".join(f"{100 * n / total:.2f}% {word}" for word, n in sorted(counts.items()))
        print(f"\n{group:<16} {kind} {total:6} gates: {shares}", end="")


def require(*tools):
    if lacking := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(lacking)}")


def hides_names(build):
    """These tools drop the name of a function that they merge, and only DWARF could tell."""
    return build.form == "none" and (build.compiler == "rustc" or build.linker in ("gold", "mold"))


def measure(gateprof, engine, program, names, output):
    """The gates that were found, by name, and the program's output."""
    flags = ["--pending", *(f"--in={name}" for name in names)]
    run = gateprof("stat -e page-faults --json -o", output, flags, "--", program, engine=engine)
    assert output.exists(), run.stderr
    gates = parse_json(output.read_text()).gates
    return {each.name: each for each in gates if "never found" not in each.get("reason", "")}, run


def check(gateprof, engine, build, program, bare, tmp_path):
    """Yields the kind and the outcome of each function."""
    lines = [line.split(" ", 2) for line in bare.splitlines() if line[:5] in ("kept ", "free ")]
    expected = {name: (kind, int(count)) for kind, count, name in lines}
    if build.form == "none":
        expected.pop("step", None)  # once inlined away, it names only libc's function
    gates, run = measure(gateprof, engine, program, list(expected), tmp_path / "result.json")
    assert run.stdout == bare
    wrong = {}
    for name, (kind, count) in expected.items():
        gate = gates.get(name)
        if gate is None:
            outcome = "refused" if count else "exact"  # nothing is left of what is never called
        elif "may share its code" in gate.get("spans_reason", "") and hides_names(build):
            outcome = "marked for lack of DWARF"
        elif gate.spans is None or "spans_reason" in gate or gate.missed:
            outcome = "marked and right" if gate.spans == count else "marked and off"
        elif (kind, build.form) == ("free", "none") and gate.spans < count:
            # The name can mean only the copy out of line, and a note must say so.
            assert "inlined are not counted" in " ".join(gate.notes), name
            outcome = "out of line only"
        else:
            outcome = "exact"
            if (gate.spans, gate.unclosed) != (count, 0):
                wrong[name] = f"{gate.spans} and {gate.unclosed} unclosed, for {count}"
        if outcome != "exact" and os.environ.get("GATEPROF_MATRIX"):
            reasons = gate and (gate.get("spans_reason"), gate.get("notes"))
            print(f"\n{build} {kind} {name}: {outcome}", reasons, end="")
        yield "twin" if name in TWINS else kind, outcome
    assert not wrong, program
    assert run.status == 0 or len(gates) < len(expected), run.stderr


@pytest.mark.parametrize("build", SHUFFLED if WHOLE else list(covering_part()), ids=str)
def test_each_function_has_its_count_or_a_mark(gateprof, outcomes, tmp_path, build):
    require(*build.tools)
    program = matrix.build_program(build)
    bare = subprocess.run(program, capture_output=True, text=True, check=True).stdout
    by_kernel = random.Random(str(build)).random() < 1 / 8
    engine = "kernel" if by_kernel else "inline"
    results = list(check(gateprof, engine, build, program, bare, tmp_path))
    for kind, outcome in results:
        outcomes[build.compiler, kind][outcome] += 1
    # A mark is no way out for a function that is out of line. The inline engine may lack the room
    # to patch an exit, and says so.
    allowed = "exact", "marked for lack of DWARF"
    assert sum(kind == "kept" and outcome not in allowed for kind, outcome in results) <= 1


@pytest.mark.parametrize("seed", range(1, 101 if WHOLE else 5))
def test_a_random_program_is_counted_and_unharmed(gateprof, outcomes, tmp_path, seed):
    build = random.Random(seed).choice(C_BUILDS)
    require("csmith", *build.tools)
    program = matrix.build_csmith(build, seed)
    try:
        bare = subprocess.run(program, capture_output=True, text=True, timeout=2).stdout
    except subprocess.TimeoutExpired:
        pytest.skip("csmith made a program that does not end")
    assert bare.startswith("checksum = ")
    if sum(map(int, re.findall(r"^\w+ (\d+) ", bare, re.MULTILINE))) > 1e6:
        pytest.skip("csmith made a program with too many calls for the kernel engine")
    for engine in "inline", "kernel":
        for kind, outcome in check(gateprof, engine, build, program, bare, tmp_path):
            outcomes[f"csmith, {build.compiler}", kind][outcome] += 1
