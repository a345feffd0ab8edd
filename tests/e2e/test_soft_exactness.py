"""Soft counts against independent ones, and against themselves. --long runs the full trials."""

import os
import re

import pytest

from harness.callgrind import callgrind_command, callgrind_counts
from harness.workload import SOURCES

pytestmark = [pytest.mark.needs("x86_64"), pytest.mark.engines("inline")]
EVENTS = "-e soft-instructions,soft-branches"
PLAIN = "-fno-builtin -U_FORTIFY_SOURCE"
LIBRARIES = f"{PLAIN} -l:libsqlite3.so.0 -l:libzstd.so.1"
# The loader's lazy binding saves registers in a way that depends on the CPU.
BOUND = {"LD_BIND_NOW": "1"}
COMPILERS = ["gcc -O0", "gcc -O2", "clang -O1", "gcc -Os", "clang -O3", "gcc -O3 -march=native"]
# Those that run on one thread, and whose path depends on no clock. The first few are quick.
WORKLOADS = """tables copies early optimised awkward counted keys maze pointers shapes strings
    values cxx_names values_cxx throws""".split()


def pytest_generate_tests(metafunc):
    long = metafunc.config.getoption("long")
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(1, 121 if long else 7))
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", WORKLOADS if long else WORKLOADS[:4])


@pytest.fixture
def trials(request):
    return 20 if request.config.getoption("long") else 3


def counts(gate):
    values = [gate.events[name] for name in ("soft-instructions", "soft-branches")]
    assert [value.get("reason") for value in values] == [None, None]
    return [gate.spans, *(value.total for value in values)]


@pytest.fixture
def stepped(machine, workload, tmp_path):
    """The calls, instructions and branches of a function, and the exit status."""

    def run(function, program, wrapper=(), **options):
        symbols = machine.run("nm", program[:1]).check().stdout
        address = re.search(rf"^(\w+) T {function}$", symbols, re.M)[1]
        stepper = [*wrapper, *workload("stepper", address)]
        done = machine.run(stepper, program, cwd=tmp_path, **options)
        return [int(number) for number in done.stderr.split()[-3:]], done.status

    return run


@pytest.mark.needs("tool:setarch")
def test_a_workload_counts_as_stepping_does(machine, stat, engine, workload, stepped, name):
    # The paths of string functions depend on where the stack is.
    if machine.run("setarch -R true").status:
        pytest.skip("needs the right to turn address randomisation off")
    program = workload(name, flags="-no-pie -static-libstdc++ -static-libgcc")
    expected, status = stepped("main", program, ["setarch", "-R"], timeout=600)
    result = stat(engine, f"--in {program[0]}:main {EVENTS}", "setarch -R", program, status=status)
    assert counts(result) == expected


@pytest.mark.needs("tool:csmith", "tool:clang")
def test_a_random_program_counts_as_single_stepping_does(
    machine, stat, engine, stepped, tmp_path, seed
):
    source, program = tmp_path / "random.c", [tmp_path / "random"]
    machine.run(f"csmith --seed {seed} --max-funcs 6 --max-array-dim 2 -o", source, cwd=tmp_path)
    text = source.read_text().replace("static ", "")
    source.write_text(re.sub(r"(?m)^.* func_1\(void\);", r"__attribute__((noinline)) \g<0>", text))
    flags = f"-w -no-pie -I/usr/include/csmith {PLAIN} -include {SOURCES}/plain_strings.h -o"
    machine.run(COMPILERS[seed % len(COMPILERS)], flags, program, source, "-lm").check()
    if machine.run("sh -c", [f"ulimit -t 1; exec {program[0]}"]).status:
        pytest.skip("csmith made a program that does not end")
    alone = stat(engine, f"--in func_1 {EVENTS}", program)
    assert alone.run.stdout == machine.run(program).stdout
    # The patches of other gates move instructions, and must add none.
    among_others = stat(engine, f"--in random:func_* {EVENTS}", program).gate("func_1")
    assert counts(among_others) == counts(alone)
    if counts(alone)[1] > 2_000_000:
        pytest.skip("csmith made a program that is too long to step through")
    assert counts(alone) == stepped("func_1", program, timeout=600)[0]


@pytest.mark.needs("tool:valgrind", "tool:sqlite3", "tool:zstd")
@pytest.mark.parametrize("library", ["sqlite", "zstd"])
def test_callgrind_agrees_but_for_the_rounds_of_rep(
    machine, stat, engine, workload, tmp_path, request, library
):
    size = 30000 if request.config.getoption("long") else 300
    program = workload("real_libraries", library, size=size, flags=LIBRARIES)
    output = tmp_path / "callgrind.out"
    machine.run(callgrind_command("work", output), program, env=BOUND, timeout=600).check()
    total, rounds = callgrind_counts(output)
    assert counts(stat(engine, f"--in work {EVENTS}", program, env=BOUND))[1] == total - rounds


@pytest.fixture
def crowded(machine):
    """Puts a command on one CPU with a busy loop, so that it is preempted again and again."""
    cpu = str(min(os.sched_getaffinity(0)))
    machine.start("taskset -c", cpu, "timeout 600 sh -c", ["while :; do :; done"])
    return ["taskset", "-c", cpu]


@pytest.mark.needs("tool:sqlite3", "tool:zstd", "tool:taskset")
def test_every_run_on_a_loaded_machine_counts_the_same(stat, engine, workload, crowded, trials):
    program = workload("real_libraries", "sqlite", flags=LIBRARIES)
    runs = [counts(stat(engine, f"--in work {EVENTS}", crowded, program)) for _ in range(trials)]
    assert runs == runs[:1] * trials


@pytest.mark.needs("tool:sqlite3", "tool:zstd", "tool:taskset")
def test_a_planted_thousandth_is_caught_with_no_false_alarm(
    gateprof, stat, engine, workload, crowded, trials
):
    def measure(extra):
        program = workload("real_libraries", "sqlite", size=200, extra=extra, flags=LIBRARIES)
        running = stat.start(engine, f"--in work {EVENTS}", crowded, program)
        return running.result().events["soft-instructions"].total, running.output

    total, base = measure(0)
    # Each round of the planted loop is two instructions. The limit is on what lies above 0.1%.
    for rounds, status in [(0, 0), (total // 2000 + 1, 1)] * trials:
        limit = "--fail-above soft-instructions=0.1%"
        gateprof("diff", limit, base, measure(rounds)[1]).check(status)
