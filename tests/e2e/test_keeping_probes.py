"""A process keeps its probes or the count is marked, and keeping them there harms nobody."""

import os
import re
import signal
from pathlib import Path

import pytest

from harness.machine import wait_until

pytestmark = [pytest.mark.needs("root")]
both_engines = pytest.mark.engines("kernel", "auto")
kernel_only = pytest.mark.engines("kernel")
x86_64 = pytest.mark.needs("x86_64")
GATE = "--in work -e page-faults"


def is_marked(gate):
    return "reason" in gate.events["page-faults"]


def check_exact(gate, spans):
    assert (gate.spans, gate.unclosed, gate.missed, is_marked(gate)) == (spans, 0, 0, False)


@pytest.fixture
def unharmed(machine, stat, engine):
    """Runs a program bare and gated, compares the two, and gives the result."""

    def run(options, program):
        bare = machine.run(program).check()
        result = stat(engine, options, program)
        assert result.run.stdout == bare.stdout
        return result

    return run


@both_engines
@pytest.mark.guests("6.1", "arm64")
@pytest.mark.parametrize("how", ["mremap", "over"])
def test_code_that_is_remapped_in_place_is_still_measured(unharmed, workload, how):
    check_exact(unharmed(GATE, workload("huge_text", how)), 2000)


@both_engines
@x86_64
@pytest.mark.parametrize(
    "how, flags",
    [
        ("over-for-good", ""),
        ("syscall", ""),
        ("instruction", ""),
        ("computed-syscall", ""),
        ("computed-syscall", "-O2 -fno-plt"),
        ("computed-syscall", "-static"),
        ("computed-instruction", "-O0"),
        ("computed-instruction", "-O2"),
        ("computed-instruction", "-static"),
        ("pointer", ""),
        ("pointer twice=1", ""),
        ("generated-over", ""),
        ("generated all=1", ""),
        ("mremap all=1", ""),
        ("mremap all=1", "-static"),
    ],
)
def test_other_ways_to_remap_code(unharmed, workload, how, flags):
    check_exact(unharmed(GATE, workload("huge_text", *how.split(), flags=flags)), 2000)


@both_engines
@x86_64
@pytest.mark.guests("6.1")
def test_generated_code_remaps_the_programs_code(unharmed, workload):
    check_exact(unharmed(GATE, workload("huge_text", "generated")), 2000)


@kernel_only
@x86_64
def test_a_jit_among_many_libraries_is_not_stopped(machine, stat, workload, engine):
    library = workload.build("huge_text_library", flags="-O2 -shared -fPIC")
    target = machine.start(workload("many_mappings", library)).wait_for("ready")
    timer = ["sh", "-c", "echo attached; exec sleep 600"]
    stat.start(engine, f"{GATE} -t {target.pid}", timer).process.wait_for("attached")
    target.kill(signal.SIGUSR1)
    assert target.wait().check().stdout == "ready\nleft alone\n"


@kernel_only
@x86_64
@pytest.mark.alone
def test_a_jit_with_probes_is_not_stopped_on_a_whole_machine(machine, stat, workload, engine):
    library = workload.build("huge_text_library", flags="-O2 -shared -fPIC")
    program = workload.build("many_mappings", private=True)
    timer = ["sh", "-c", "echo attached; exec sleep 600"]
    stat.start(engine, f"-a --in {program}:work -e page-faults", timer).process.wait_for("attached")
    target = machine.start([program, library]).wait_for("ready")
    target.kill(signal.SIGUSR1)
    assert target.wait().check().stdout == "ready\nleft alone\n"


@kernel_only
@x86_64
def test_a_stop_for_a_remap_ends_with_gateprof(machine, stat, workload, engine):
    def state_of(pid):
        return machine.read(f"/proc/{pid}/stat").rsplit(") ")[-1][0]

    target = machine.start(workload("huge_text", "generated", other=1)).wait_for("ready")
    timer = ["sh", "-c", "echo attached; exec sleep 600"]
    running = stat.start(engine, f"{GATE} -p {target.pid}", timer).process.wait_for("attached")
    running.kill(signal.SIGSTOP)
    wait_until(lambda: state_of(running.pid) == "T", "gateprof to stop")
    target.kill(signal.SIGUSR1)
    wait_until(lambda: state_of(target.pid) in "tTZ", "the remap")
    running.kill(signal.SIGKILL)
    assert target.wait().check().stdout == "ready\n2000\n"


@both_engines
@x86_64
def test_a_library_remaps_the_programs_code(unharmed, workload):
    library = workload.build("huge_text_library", flags="-O2 -shared -fPIC")
    program = workload("huge_text", "library", flags=f"-Wl,--no-as-needed {library}")
    check_exact(unharmed(GATE, program), 2000)


@kernel_only
@pytest.mark.parametrize("how", ["mremap", "over"])
@pytest.mark.alone
def test_remapping_on_a_whole_machine(unharmed, workload, how):
    program = workload.build("huge_text", private=True)
    result = unharmed(f"-a --in {program}:work -e page-faults", [program, how])
    assert result.spans == 2000


@kernel_only
@x86_64
@pytest.mark.guests("6.1", "6.12")
@pytest.mark.parametrize("how", ["mremap", "over", "generated all=1"])
@pytest.mark.alone
def test_a_remap_that_passes_no_plt_on_a_whole_machine(unharmed, workload, how):
    program = workload.build("huge_text", flags="-fno-plt", private=True)
    result = unharmed(f"-a --in {program}:work -e page-faults", [program, *how.split()])
    assert result.spans == 2000


@kernel_only
@x86_64
@pytest.mark.guests("6.1", "6.12")
@pytest.mark.parametrize("how", ["mremap", "over"])
@pytest.mark.alone
def test_a_library_is_remapped_on_a_whole_machine(unharmed, workload, how):
    flags = "-shared -fPIC -fno-plt -Wl,-Bsymbolic"
    library = workload.build("huge_text", flags=flags, output="libhuge.so", private=True)
    program = workload("huge_text_library", how, flags=f"{library}")  # main() is the library's
    assert unharmed(f"-a --in {library}:work -e page-faults", program).spans == 2000


@kernel_only
@pytest.mark.needs("two-cpus")
@pytest.mark.alone
def test_remapping_on_a_cpu_that_is_not_measured(unharmed, workload):
    program = workload.build("huge_text", private=True)
    measured, other = sorted(os.sched_getaffinity(0))[:2]
    command = ["taskset", "-c", other, program, "mremap"]
    assert not unharmed(f"-C {measured} --in {program}:work -e page-faults", command).spans


@both_engines
def test_a_copy_that_differs_from_the_file_runs(unharmed, workload):
    gate = unharmed(GATE, workload("huge_text", "changed"))
    assert gate.spans == 2000 or is_marked(gate)


@both_engines
def test_attaching_to_code_that_is_remapped_already(machine, stat, workload, engine):
    target = machine.start(workload("huge_text", "mremap", wait=1)).wait_for("ready")
    gate = stat(engine, f"{GATE} -p {target.pid}", workload("release", target.pid))
    assert gate.spans == 1000 or is_marked(gate)
    assert target.wait().check().stdout.endswith("2000\n")


@kernel_only
@x86_64
@pytest.mark.parametrize("case", ["discards", "maps_over", "maps_again"])
def test_code_that_comes_from_its_file_again_is_probed_again(unharmed, workload, case):
    check_exact(unharmed(GATE, workload("own_code", case)), 2000)


@kernel_only
@x86_64
def test_probes_that_are_discarded_unseen_mark_the_count(unharmed, workload):
    result = unharmed(GATE, workload("own_code", "discards_in_secret"))
    assert result.spans >= 1000 and is_marked(result)


@kernel_only
@x86_64
def test_a_fault_is_seen_at_its_own_address(unharmed, workload):
    result = unharmed("--in left --in skipped --in retried", workload("own_faults"))
    assert [(gate.spans, gate.unclosed) for gate in result.gates] == [(0, 10), (10, 0), (10, 0)]


@kernel_only
@x86_64
def test_tasks_that_share_memory_are_measured_apart(stat, workload, engine):
    gate = stat(engine, f"{GATE} --by thread", workload("confined", "shares_memory"))
    assert sorted(row.spans for row in gate.by) == [20000, 20000, 20001]
    assert not is_marked(gate)


@kernel_only
@x86_64
def test_no_return_address_is_replaced(unharmed, workload):
    result = unharmed("--in relay --in look_up", workload("tail_calls", flags="-rdynamic"))
    assert [(gate.spans, gate.unclosed) for gate in result.gates] == [(7, 5), (1, 0)]


@kernel_only
@x86_64
def test_a_return_to_generated_code_is_counted_and_marked(unharmed, workload):
    program = workload("tail_calls", flags="-rdynamic", generated=3)
    gate = unharmed("--in relay -e page-faults", program)
    assert (gate.spans, gate.unclosed + gate.missed, is_marked(gate)) == (7, 5 + 3, True)


@kernel_only
@pytest.mark.needs("tool:node", "x86_64")
def test_a_garbage_collector_walks_through_the_gate(unharmed):
    script = "let a = []; [...Array(2000).keys()].forEach(i => a.push({i, s: 'x' + i})); gc()"
    program = ["node", "--expose-gc", "-p", f"{script}; a.length"]
    gate = unharmed("--in Builtins_CallFunction_ReceiverIsAny -e page-faults", program)
    assert gate.spans + gate.unclosed > 0


def rounds_of(pid):
    """Each round of the witness waits for a child, whose faults then count for it."""
    return int(Path(f"/proc/{pid}/stat").read_text().rsplit(") ")[-1].split()[8])


def wait_for_progress(pid):
    before = rounds_of(pid)
    wait_until(lambda: rounds_of(pid) > before + 200, "the target to go on")


@both_engines
@pytest.mark.parametrize("attached", [False, True])
def test_a_stopped_gateprof_holds_no_target_up(machine, stat, workload, engine, attached):
    """The witness forks and loads a library all the time, so a stop often comes during a hold."""
    program = workload("witness", private=True)
    flags = "--in branch -e page-faults"
    if attached:
        pid = machine.start(program).wait_for("started").pid
        running = stat.start(engine, f"{flags} -p {pid}", ["sh", "-c", "echo in; exec sleep 600"])
        running.process.wait_for("in\n")
    else:
        running = stat.start(engine, flags, program)
        pid = int(re.search(r"started as (\d+)", running.process.wait_for("started").stdout)[1])
    for _ in range(5):
        wait_for_progress(pid)
        running.process.kill(signal.SIGSTOP)
        wait_for_progress(pid)
        running.process.kill(signal.SIGCONT)
    os.kill(pid, signal.SIGUSR1)
    if attached:
        os.killpg(running.process.pid, signal.SIGINT)
    result = running.result(128 + signal.SIGINT if attached else 0)
    assert result.spans > 0
    assert result.engine != "kernel" or is_marked(result)


@kernel_only
def test_a_stuck_gateprof_holds_no_target_up(gateprof, workload, engine, tmp_path):
    """Nobody reads the pipe that it writes spans to."""
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    program = workload("witness", rounds=100)
    running = gateprof.start("stat --in branch --spans", pipe, "--", program, engine=engine)
    running.wait_for("finished")
    os.close(reader)


@both_engines
@pytest.mark.needs("tool:gdb")
def test_a_debugger_that_is_the_target_keeps_its_breakpoints(stat, workload, engine):
    program = workload.build("crowd", private=True)
    debugger = ["gdb", "-q", "-nx", "-batch", "-ex", "break *work", "-ex", "run", program]
    result = stat(engine, f"--in {program}:work --in syscall:getpid -e page-faults", debugger)
    assert re.search(r"Breakpoint 1, .*work", result.run.stdout)
    assert is_marked(result.gates[0])


def breakpoint_at_work(pid, program, machine):
    offset = int(re.search(r"(\w+) T work", machine.run("nm", program).stdout)[1], 16)
    base = int(machine.read(f"/proc/{pid}/maps").split("-")[0], 16)
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), 1, base + offset) == b"\xcc"


@kernel_only
@pytest.mark.needs("tool:gdb", "x86_64")
def test_the_probes_are_out_while_a_debugger_is_attached(machine, stat, workload, engine, tmp_path):
    program = workload.build("crowd", private=True)
    running = stat.start(engine, GATE, program, "children=1")
    pid = int(running.process.wait_for("ready").stdout.split()[0])
    child = int(machine.read(f"/proc/{pid}/task/{pid}/children"))
    assert breakpoint_at_work(child, program, machine)
    wait = "shell until [ -e go ]; do sleep 0.01; done"
    commands = ["-ex", wait, "-ex", "break *work", "-ex", "continue"]
    debugger = machine.start("gdb -q -nx -batch -p", [child, *commands], cwd=tmp_path)
    wait_until(lambda: not breakpoint_at_work(child, program, machine), "the probes to go")

    second = stat.gateprof("stat", GATE, f"-p {child}", engine=engine).check(125)
    assert "is debugging" in second.stderr
    (tmp_path / "go").touch()
    assert re.search(r"Breakpoint 1, .*work", debugger.wait().check().stdout)
    wait_until(lambda: breakpoint_at_work(child, program, machine), "the probes to come back")
    os.kill(pid, signal.SIGUSR1)
    assert is_marked(running.result())


def finish_crowd(running):
    os.kill(int(running.process.stdout.split()[0]), signal.SIGUSR1)
    result = running.result()
    check_exact(result, int(re.search(r"(\d+) calls", result.run.stdout)[1]))
    return result


@kernel_only
@x86_64
def test_many_processes_share_their_probes_until_a_bystander_comes(machine, stat, workload, engine):
    """The calls go on while the links are replaced, in both directions."""
    program = workload.build("crowd", private=True)
    running = stat.start(engine, GATE, program, "children=12")
    running.process.wait_for("ready")
    bystander = machine.start(program).wait_for("ready")
    assert "[uprobes" in machine.read(f"/proc/{bystander.pid}/maps"), "it has taken a trap"
    wait_until(lambda: not breakpoint_at_work(bystander.pid, program, machine), "its probes to go")
    assert "probes of their own" in str(finish_crowd(running))


@kernel_only
def test_many_processes_beside_a_bystander_leave_it_alone(machine, stat, workload, engine):
    program = workload.build("crowd", private=True)
    bystander = machine.start(program, "children=1").wait_for("ready")
    child = int(machine.read(f"/proc/{bystander.pid}/task/{bystander.pid}/children"))
    running = stat.start(engine, GATE, program, "children=12")
    running.process.wait_for("ready")
    finish_crowd(running)
    assert "[uprobes" not in machine.read(f"/proc/{child}/maps")


@kernel_only
def test_a_return_probe_for_another_process_hides_no_return(stat, record, workload, engine):
    program = workload.build("tribe", private=True)
    other = stat.start(engine, f"{GATE} --fast-returns", program, "busy")
    other.process.wait_for("ready")
    command = [program, "busy", "waits=0", "calls=100", "inside=1"]
    # A recording never has return probes of its own.
    said = record(engine, "-e cpu-clock --in work", command).run.stderr
    assert "from 100 spans" in said and "unclosed" not in said


def stat_with_few_files(machine, gateprof, engine, limit, *command):
    flags = f"stat --engine {engine} {GATE} -x, --"
    return machine.run(f"prlimit --nofile={limit}", gateprof.path, flags, *command)


@both_engines
def test_a_dead_child_gives_its_descriptors_back(machine, gateprof, workload, engine):
    program = workload("crowd", children=100, serial=1)
    run = stat_with_few_files(machine, gateprof, engine, 192, program).check()
    assert ",work,,100," in run.stderr and "unseen" not in run.stderr


@both_engines
@pytest.mark.parametrize("limit", [5, 9, 20, 45, 60, 75, 85])
def test_a_low_limit_on_files_is_named(machine, gateprof, workload, engine, limit):
    program = workload("crowd", children=3, serial=1)
    run = stat_with_few_files(machine, gateprof, engine, limit, program)
    assert "ulimit -n" in run.stderr or "unseen" in run.stderr or ",work,,3," in run.stderr
    assert not re.search("root|privilege|CAP_", run.stderr)
