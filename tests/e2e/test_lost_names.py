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
RUST_METHODS = """
use std::hint::black_box;
struct Apple(u64);
struct Pear(u64);
struct Plum(u64);
trait Fruit { fn weigh(&self, n: u64); }
impl Fruit for Apple {
    #[inline(never)] fn weigh(&self, n: u64) { for i in 0..n { black_box(i * self.0); } }
}
impl Fruit for Pear {
    #[inline(never)] fn weigh(&self, n: u64) { for i in 0..n { black_box(self.0 * i); } }
}
impl std::ops::Shl<u64> for &Apple {
    type Output = ();
    #[inline(never)] fn shl(self, n: u64) { black_box(n + self.0); }
}
impl std::ops::Shr<u64> for &Pear {
    type Output = ();
    #[inline(never)] fn shr(self, n: u64) { black_box(n + self.0); }
}
impl std::ops::Not for &Plum {
    type Output = ();
    #[inline(never)] fn not(self) { black_box(self.0 ^ 5); }
}
fn main() {
    let (apple, pear, plum) = black_box((Apple(1), Pear(2), Plum(3)));
    for i in 0..black_box(5) {
        let _ = APPLE;
    }
    for i in 0..black_box(15) {
        let _ = PEAR;
    }
    for _ in 0..black_box(20) {
        let _ = !black_box(&plum);
    }
}
"""
LTO_TWIN = """
extern volatile long sink;
KEPT void NAME(int n, int unused) { for (int i = 0; i < n; i++) sink += 3L * i; }
"""
LTO_MAIN = """
volatile long sink;
volatile int rounds = 5;
void apples(int, int), pears(int, int);
void nobody_calls(long n, int unused) {
    sink = 2 * n;
}
__attribute__((noinline)) void single(long n, int unused) {
    sink = n;
}

int main(void)
{
    for (int i = 0; i < rounds; i++)
        apples(i, 0);
    for (int i = 0; i < 3 * rounds; i++)
        pears(i, 0);
    for (int i = 0; i < 4 * rounds; i++)
        single(i, 0);
}
"""
# Two functions that must keep their own addresses.
CALLBACKS = """
volatile long sink;
static inline void apples(int n) { sink = n; sink = 3 * n; }
static void first(int n) { apples(n); }
static void second(int n) { apples(n); }
void (*volatile callbacks[])(int) = { first, second };
int main(void) { for (int i = 0; i < 5; i++) callbacks[i % 2](i); }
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


@pytest.mark.parametrize(
    "call, names",
    [
        ("black_box(&{} as &dyn Fruit).weigh(i)", "Apple::weigh Pear::weigh"),
        ("black_box(&{}).weigh(i)", "Apple::weigh Pear::weigh"),
        ("black_box(&{}) {} i", "Apple::shl Pear::shr"),
    ],
    ids=["pointer", "same name", "operator"],
)
def test_merged_rust_functions_that_no_call_names(gates, call, names):
    source = RUST_METHODS.replace("APPLE", call.format("apple", "<<"))
    source = source.replace("PEAR", call.format("pear", ">>"))
    found = gates("rustc -O -g", source, f"{names} Plum::not")
    assert is_exact(found.pop("Plum::not")) and found
    for name, calls in zip(names.split(), (5, 15)):
        assert name not in found or found[name].spans == calls or "spans_reason" in found[name]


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


@pytest.mark.parametrize("flags", ["-DKEPT=", KEPT], ids=["inlined", "cloned"])
def test_functions_of_two_files_that_lto_merged(gates, tmp_path, flags):
    for name in "apples", "pears":
        (tmp_path / f"{name}.c").write_text(LTO_TWIN.replace("NAME", name))
    command = f"gcc -O2 -g -flto {flags} {tmp_path}/apples.c {tmp_path}/pears.c"
    found = gates(command, LTO_MAIN, "apples pears single")
    assert_right_or_marked(found)
    assert is_exact(found["single"])


@pytest.mark.parametrize("flags", ["-g", "-g -flto"])
def test_a_function_that_is_inlined_in_two_that_gcc_merged(gates, flags):
    assert_right_or_marked(gates(f"gcc -O2 {flags}", CALLBACKS, "apples"))


def test_a_note_says_that_inlined_calls_need_debug_information(gates, tmp_path):
    small = gates(f"gcc -O2 {KEPT}", C_TWINS, "small")["small"]
    assert small.spans == 0 and "inlined are not counted" in small.notes[0]
    (tmp_path / "described.c").write_text("void described(void) {}")
    subprocess.run(["gcc", "-g", "-c", "described.c"], cwd=tmp_path, check=True)
    small = gates(f"gcc -O2 {KEPT} {tmp_path}/described.o", C_TWINS, "small")["small"]
    assert "no debug information for this code" in small.notes[0]
    small = gates(f"gcc -O0 {KEPT}", C_TWINS, "small")["small"]
    assert is_exact(small) and not small.get("notes")
