"""Syscall User Dispatch goes by a system call's address, which patches and translations change."""

import re
import signal

import pytest

from harness.program import parse_json

pytestmark = [pytest.mark.needs("x86_64"), pytest.mark.engines("inline")]
# Of four calls, the last three make one system call each that is emulated, and gives 42.
OUTPUT = "3 126\n"


@pytest.fixture(autouse=True)
def supported(machine, workload):
    if machine.run(workload("user_dispatch")).check().stdout == "unsupported\n":
        pytest.skip("needs Syscall User Dispatch, from Linux 5.11")


@pytest.mark.parametrize("command", ["stat", "stat -e soft-instructions", "tree"])
@pytest.mark.parametrize("how", ["libc=0", "libc=1", "inside=1", "busy=1"])
def test_a_process_that_turns_it_on_is_left_alone(
    gateprof, engine, workload, tmp_path, command, how
):
    options = f"{command} --json -o result.json --in work --in spin --"
    done = gateprof(options, workload("user_dispatch", how), engine=engine).check()
    assert done.stdout == OUTPUT
    text = (tmp_path / "result.json").read_text()
    gate = parse_json(text).gates[0]
    assert gate.spans == 1 and "Syscall User Dispatch" in text
    assert all(value.get("reason") for value in gate.events.values())


@pytest.mark.parametrize("events", ["task-clock", "soft-instructions"])
def test_an_attached_process_may_turn_it_on(machine, stat, engine, workload, events):
    target = machine.start(workload("user_dispatch", wait=1)).wait_for("ready")
    script = f"kill -USR1 {target.pid}; sleep 0.3"
    stat(engine, f"--in work -e {events} -p {target.pid}", ["sh", "-c", script])
    assert target.wait().check().stdout == "ready\n" + OUTPUT


@pytest.mark.parametrize("events", ["page-faults", "soft-instructions"])
@pytest.mark.parametrize("libc", [0, 1])
@pytest.mark.parametrize("gate", ["work", "spin"])
def test_generated_code_may_turn_it_on(machine, stat, engine, workload, events, libc, gate):
    """With `spin`, the agent's own call is the first to be dispatched."""
    release = re.match(r"(\d+)\.(\d+)", machine.run("uname -r").check().stdout)
    if not libc and (int(release[1]), int(release[2])) < (6, 4):
        pytest.skip("needs Linux 6.4, which tells a tracer where the selector is")
    program = workload("user_dispatch", generated=1, libc=libc, first=int(gate == "spin"))
    result = stat(engine, f"--in {gate} -e {events}", program)
    assert result.run.stdout == OUTPUT and "without its probes" in result.gates[0].spans_reason


@pytest.mark.parametrize("how", ["libc=0", "libc=1", "inside=1"])
def test_it_may_be_turned_on_after_gateprof_was_killed(machine, stat, engine, workload, how):
    target = machine.start(workload("user_dispatch", how, wait=1)).wait_for("ready")
    timer = ["sh", "-c", "echo attached; sleep 60"]
    running = stat.start(engine, f"--in work -p {target.pid}", timer).process
    running.wait_for("attached").kill(signal.SIGKILL)
    running.wait()
    target.kill(signal.SIGUSR1)
    assert target.wait().check().stdout == "ready\n" + OUTPUT


@pytest.mark.guests("6.1")
@pytest.mark.needs("root")
def test_attaching_is_left_to_the_kernel_engine(machine, gateprof, stat, engine, workload):
    target = machine.start(workload("user_dispatch", wait=2)).wait_for("ready")
    refused = gateprof(f"stat --in work -p {target.pid} -- true", engine=engine)
    assert "Syscall User Dispatch" in refused.check(125).stderr
    assert stat("auto", f"--in work -p {target.pid}", "true").engine == "kernel"
    target.kill(signal.SIGUSR1)
    assert target.wait().check().stdout == "ready\n" + OUTPUT
