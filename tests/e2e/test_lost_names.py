"""Calls that the file has no name for. apples is called 5 times, and pears, its twin, 15 times."""

import shutil
import subprocess

import pytest

from harness.program import parse_json

C_TWINS = """
int puts(const char *);
volatile long sink;
volatile int rounds = 20;
static KEPT void apples(int n) { for (int i = 0; i < n; i++) sink += 3L * i; puts(""); }
static KEPT void pears(int n) { for (int i = 0; i < n; i++) sink += 3L * i; puts(""); }
static __attribute__((noinline)) void single(long n) { sink = n; }
__attribute__((noinline)) void common(int n) { sink -= n; }
void small(int n) { sink += n; }
int main(void) {
    for (int i = 0; i < rounds; i++) {
        if (i % 4) { pears(i); common(i); } else { common(-i); apples(i); }
        single(i);
        small(i);
    }
}
"""
RUST_TWINS = """
use std::hint::black_box;
#[inline(never)] fn apples(n: u64) { for i in 0..n { black_box(i * 3); } }
#[inline(never)] fn pears(n: u64) { for i in 0..n { black_box(i * 3); } }
#[inline(never)] fn single(n: u64) { black_box(n); }
fn main() {
    for i in 0..black_box(20) {
        BRANCHES
    }
}
"""
KEPT = "-DKEPT=__attribute__((noinline))"

pytestmark = pytest.mark.needs("x86_64")


@pytest.fixture
def gates(gateprof, tmp_path):
    """Builds a program, and returns the gates of the names that it has."""

    def measure(command, source, names):
        compiler, *flags = command.split()
        linkers = [flag.replace("-fuse-ld=", "ld.") for flag in flags if "-fuse-ld" in flag]
        if lacking := [tool for tool in (compiler, *linkers) if not shutil.which(tool)]:
            pytest.skip(f"needs {', '.join(lacking)}")
        path = tmp_path / ("twins.rs" if compiler == "rustc" else "twins.c")
        path.write_text(source)
        subprocess.run([compiler, *flags, path, "-o", tmp_path / "twins"], check=True)
        points = [f"--in={name}" for name in names.split()]
        gateprof("stat --pending --json -o", tmp_path / "out", points, "--", tmp_path / "twins")
        found = parse_json((tmp_path / "out").read_text()).gates
        return {gate.name: gate for gate in found if gate.spans is not None}

    return measure


def assert_right_or_marked(found):
    assert "apples" in found or "pears" in found
    for name, calls in ("apples", 5), ("pears", 15):
        assert name not in found or found[name].spans == calls or "spans_reason" in found[name]


def is_exact(gate):
    return gate.spans == 20 and "spans_reason" not in gate


@pytest.mark.parametrize("debug", ["-Cdebuginfo=0", "-g"])
@pytest.mark.parametrize(
    "branches",
    [
        "if i % 4 == 0 { apples(i); single(1) } else { single(2); pears(i) }",
        "single(i);\nif i % 4 == 0 {\napples(i)\n} else {\npears(i)\n}",
    ],
    ids=["two calls", "one call"],
)
def test_functions_that_rustc_merged(gates, debug, branches):
    source = RUST_TWINS.replace("BRANCHES", branches)
    found = gates(f"rustc -O {debug}", source, "apples pears single")
    assert_right_or_marked(found)
    assert debug != "-g" or is_exact(found["single"])


def test_a_dropped_rust_function_is_explained_beside_a_similar_name(gateprof, gates, tmp_path):
    source = RUST_TWINS.replace("BRANCHES", "apples(i); single(i)").replace("pears", "applez")
    gates("rustc -O -g", source, "apples")
    errors = gateprof("stat --in twins::applez --", tmp_path / "twins").stderr
    assert "did you mean" in errors
    assert "rustc drops a function" in " ".join(errors.split())


def test_merged_rust_functions_are_marked_without_their_source(gates, tmp_path):
    source = RUST_TWINS.replace("BRANCHES", "apples(i); single(i); pears(i)")
    found = gates(f"rustc -O -g --remap-path-prefix={tmp_path}=/gone", source, "apples pears")
    assert ["source is missing" in gate.spans_reason for gate in found.values()] == [True]


@pytest.mark.parametrize("linker", ["gold", "mold"])
@pytest.mark.parametrize("compiler", ["gcc -g0", "clang -g1"])
def test_static_functions_that_a_linker_folded(gates, compiler, linker):
    folding = f"-ffunction-sections -fuse-ld={linker} -Wl,--icf=all,--gc-sections"
    found = gates(f"{compiler} -O1 {KEPT} {folding}", C_TWINS, "apples pears single")
    assert_right_or_marked(found)
    assert is_exact(found["single"])


@pytest.mark.parametrize("linker", ["bfd", "gold", "mold"])
def test_an_ordinary_link_is_not_marked(gates, linker):
    found = gates(f"gcc -O1 {KEPT} -fuse-ld={linker}", C_TWINS, "single common")
    assert is_exact(found["single"]) and is_exact(found["common"])


@pytest.mark.parametrize("flags", ["-g", "-g -flto"])
def test_static_functions_that_gcc_merged_and_inlined(gates, flags):
    found = gates(f"gcc -O2 -DKEPT= {flags}", C_TWINS, "apples pears single")
    assert len(found) == 2 and is_exact(found.pop("single"))
    [survivor] = found.values()
    lost = "pears" if survivor.name == "apples" else "apples"
    assert "spans_reason" in survivor and f"no code of {lost}" in survivor.notes[0]


def test_a_note_says_that_inlined_calls_need_debug_information(gates, tmp_path):
    small = gates(f"gcc -O2 {KEPT}", C_TWINS, "small")["small"]
    assert small.spans == 0 and "inlined are not counted" in small.notes[0]
    (tmp_path / "described.c").write_text("void described(void) {}")
    subprocess.run(["gcc", "-g", "-c", "described.c"], cwd=tmp_path, check=True)
    small = gates(f"gcc -O2 {KEPT} {tmp_path}/described.o", C_TWINS, "small")["small"]
    assert "no debug information for this code" in small.notes[0]
    small = gates(f"gcc -O0 {KEPT}", C_TWINS, "small")["small"]
    assert is_exact(small) and not small.get("notes")
