"""The target's output and exit status are what they are without gateprof."""

import os
import random
import re
import signal
import time

import pytest

from harness.machine import wait_until

WITNESS_GATES = "--in leaf --in branch -e task-clock,page-faults"
SPANS_A_ROUND = 150


@pytest.fixture
def unharmed(machine, stat, engine):
    """Runs a program bare and gated, compares the two, and gives the result."""

    def run(point, program):
        bare = machine.run(program).check(3)
        result = stat(engine, ["--in", point], program, status=3)
        assert result.run.stdout == bare.stdout
        return result

    return run


@pytest.mark.guests()
@pytest.mark.soft
def test_cpp_unwinds_through_the_gate(unharmed, workload):
    gate = unharmed("shop::order", workload("throws"))
    assert (gate.spans, gate.unclosed) == (20, 10)


@pytest.mark.soft
def test_cpp_throws_from_the_gated_function(unharmed, workload):
    gate = unharmed("shop::check", workload("throws", cc="clang++"))
    assert (gate.spans, gate.unclosed) == (20, 40)


@pytest.mark.engines("kernel", "auto")
@pytest.mark.needs("root", "x86_64")
@pytest.mark.parametrize("function, spans, unclosed", [("load", 2, 2), ("spin", 0, 1)])
@pytest.mark.soft
def test_a_signal_handler_unwinds_through_the_gate(unharmed, workload, function, spans, unclosed):
    gate = unharmed(function, workload("faulting", flags="-fnon-call-exceptions"))
    assert (gate.spans, gate.unclosed) == (spans, unclosed)


@pytest.mark.needs("tool:rustc")
@pytest.mark.soft
def test_rust_unwinds_through_the_gate(unharmed, workload):
    gate = unharmed("panics::order", workload("panics"))
    assert (gate.spans, gate.unclosed) == (20, 10)


@pytest.mark.needs("tool:go")
@pytest.mark.guests("6.1")
@pytest.mark.parametrize("function", ["main.price", "main.order"])
def test_go_moves_its_stacks_inside_the_gate(unharmed, workload, function):
    gate = unharmed(function, workload("goroutines"))
    assert (gate.spans, gate.unclosed) == (200, 0)


@pytest.mark.soft
def test_coroutines_switch_stacks_inside_the_gate(unharmed, workload):
    gate = unharmed("step", workload("coroutines"))
    assert (gate.spans, gate.unclosed) == (30, 0)


@pytest.mark.guests()
@pytest.mark.soft
def test_a_seccomp_filter_finds_nothing_to_punish(unharmed, workload):
    assert unharmed("mix", workload("sandboxed")).spans == 100


@pytest.mark.soft
def test_the_target_keeps_its_streams_and_its_status(stat, engine):
    script = "cat; echo warning >&2; ls /proc/$$/fd; kill -TERM $$"
    command = ["sh", "-c", script]
    run = stat(engine, "--in libc.so.6:write", command, stdin="input\n", status=143).run
    echoed, *descriptors = run.stdout.split()
    assert echoed == "input"
    # The inline agent's descriptors are far above those that the target's own files will get.
    assert [fd for fd in descriptors if engine == "kernel" or int(fd) < 64] == ["0", "1", "2"]
    assert run.stderr.startswith("warning\n")


def survivors(machine, session):
    """The states of the processes that a command left behind."""
    states = machine.run(f"ps -s {session} -o stat=").stdout.split()
    return [state for state in states if not state.startswith("Z")]


def moments(count):
    """Seconds to wait: dense at first, where gateprof is setting up."""
    generator = random.Random(1)
    return [0.4 * ((i + generator.random()) / count) ** 2 for i in range(count)]


@pytest.mark.needs("tool:ps")
@pytest.mark.parametrize("once_started", [False, True])
@pytest.mark.soft
def test_sigkill_at_any_moment_spares_a_started_target(
    gateprof, machine, workload, engine, once_started
):
    # The inline engine's patches stay in the target; the kernel engine's must go.
    program = workload("witness", rounds=100, settle=int(engine == "kernel"))
    for delay in moments(6):
        running = gateprof.start("stat", WITNESS_GATES, "--", program, engine=engine)
        if once_started:
            running.wait_for("started")
        time.sleep(delay / 4 if once_started else delay)
        running.kill()
        running.wait()
        wait_until(lambda: not survivors(machine, running.pid), f"the end, {delay:.3f} s in")
        if "started" in running.stdout:
            assert "finished" in running.stdout, running.stderr
            assert engine != "kernel" or "intact" in running.stdout


@pytest.mark.engines("kernel")
@pytest.mark.guests("6.1")
def test_sigkill_at_any_moment_spares_an_attached_target(gateprof, machine, workload, engine):
    target = machine.start(workload("witness", settle=1)).wait_for("started")
    for delay in moments(10):
        running = gateprof.start("stat", WITNESS_GATES, f"-p {target.pid}", engine=engine)
        time.sleep(delay * (1 if machine.name == "host" else 10))
        running.kill()
        running.wait().check(128 + signal.SIGKILL)
    # Whatever holds a thread outlives gateprof by the moment that it takes to let go.
    status = f"/proc/{target.pid}/status"
    wait_until(lambda: re.search(r"TracerPid:\s+0\n", machine.read(status)), "the tracer to go")
    target.kill(signal.SIGUSR1)
    assert "intact" in target.wait().check().stdout


@pytest.mark.guests("6.1", "6.12")
def test_a_bystander_is_not_counted_and_takes_no_trap(stat, machine, workload, engine):
    program = workload("witness", private=True)
    earlier = machine.start(program).wait_for("started")
    running = stat.start(engine, "--in branch", program, "rounds=3 linger=1")
    running.process.wait_for("lingering")
    later = machine.start(program).wait_for("started")
    for bystander in (earlier, later):
        # The kernel maps this area into a process at its first trap.
        assert "[uprobes" not in machine.read(f"/proc/{bystander.pid}/maps")
        bystander.kill(signal.SIGUSR1)
        assert "intact" in bystander.wait().check().stdout
    target = re.search(r"started as (\d+)", running.process.stdout)[1]
    machine.run(["sh", "-c", f"kill -USR1 {target}"]).check()
    assert running.result().spans == 3 * SPANS_A_ROUND


@pytest.mark.engines("kernel")
@pytest.mark.needs("x86_64")
def test_code_that_is_patched_already_is_not_probed(gateprof, workload, engine):
    first = gateprof.start("stat --engine inline --in branch --", workload("witness"))
    pid = int(re.search(r"started as (\d+)", first.wait_for("started").stdout)[1])
    second = gateprof(f"stat --in branch -p {pid}", engine=engine)
    os.kill(pid, signal.SIGUSR1)
    assert "patched" in second.check(125).stderr
    assert "finished" in first.wait().check().stdout
