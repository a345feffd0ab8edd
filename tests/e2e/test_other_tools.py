"""The inline engine beside another tool's uprobes, which are only ever on private copies."""

import os
import re
import shutil
import signal

import pytest

from harness.traces import code_of, has_agent, mappings

pytestmark = pytest.mark.needs("x86_64", "root", "tool:bpftrace")
GATES = "--in work --in rest"


@pytest.fixture
def uprobes(machine):
    """Starts bpftrace on places in a file, for every process. Ending it prints its hits."""

    def start(file, *places):
        probes = ",".join(f"uprobe:{file}:{place}" for place in places)
        script = f'{probes} {{ @hits = count(); }} interval:ms:20 {{ print("probing"); }}'
        return machine.start("bpftrace -e", [script]).wait_for("probing")

    return start


def hits_of(tool):
    tool.kill(signal.SIGINT)
    found = re.search(r"@hits: (\d+)", tool.wait().stdout)
    return int(found[1]) if found else 0


class Measured:
    """shared_site under the inline engine, before its first round."""

    def __init__(self, how, machine, stat, command, done):
        self.done, self.rounds, self.how = done, 0, how
        if how == "launched":
            self.running = stat.start("inline", GATES, command)
            self.output = self.running.process.wait_for("round 1")
        else:
            self.output = machine.start(command).wait_for("round 1")
        self.pid = int(self.output.stdout.split()[0])
        if how == "attached":
            timer = f"echo attached; until [ -e {done} ]; do sleep 0.02; done"
            self.running = stat.start("inline", f"{GATES} -p {self.pid}", ["sh", "-c", timer])
            self.running.process.wait_for("attached")

    def run_round(self):
        os.kill(self.pid, signal.SIGUSR1)
        self.rounds += 1
        self.output.wait_for("finished" if self.rounds == 4 else f"round {self.rounds + 1}")

    def leave(self):
        self.done.touch()
        return self.running.result()

    def finish(self):
        while self.rounds < 4:
            self.run_round()
        result = self.leave() if self.how == "attached" else None
        os.kill(self.pid, signal.SIGUSR1)
        self.output.wait().check()
        return result or self.running.result()


@pytest.fixture
def measure(machine, stat, tmp_path):
    return lambda how, *command: Measured(how, machine, stat, list(command), tmp_path / "done")


def is_exact(gate):
    return (gate.spans, gate.unclosed, gate.missed) == (400, 0, 0) and not any(
        "patched" in event.get("reason", "") for event in gate.events.values()
    )


both_ways = pytest.mark.parametrize("how", ["launched", "attached"])


@both_ways
@pytest.mark.parametrize("protects", [0, 1])
def test_a_uprobe_that_comes_and_goes_harms_no_patch(measure, uprobes, workload, how, protects):
    program = workload.build("shared_site", private=True)
    target = measure(how, program, f"protects={protects}")
    target.run_round()
    tool = uprobes(program, "work", "rest")
    target.run_round()
    hits_of(tool)
    assert all(is_exact(gate) for gate in target.finish().gates)


@both_ways
def test_an_earlier_uprobe_keeps_only_its_own_function_out(measure, uprobes, workload, how):
    program = workload.build("shared_site", private=True)
    tool = uprobes(program, "work")
    target = measure(how, program)
    target.run_round()
    target.run_round()
    assert hits_of(tool) == 200
    result = target.finish()
    assert "uprobe" in result.gate("work").events["duration_time"].reason
    assert is_exact(result.gate("rest"))


@both_ways
def test_a_filter_is_seen_behind_a_uprobe_in_libc(measure, uprobes, workload, tmp_path, how):
    libc = shutil.copy("/lib/x86_64-linux-gnu/libc.so.6", tmp_path)
    uprobes(libc, "prctl", "sigaltstack")
    program = workload.build("shared_site", flags=f"-O2 -Wl,-rpath,{tmp_path}")
    result = measure(how, program, "filter=1").finish()
    assert all(is_exact(gate) for gate in result.gates)
    assert "reason" not in result.gate("work").events["page-faults"]


def test_the_agent_makes_no_call_where_a_filter_could_come_unseen(measure, workload):
    result = measure("attached", workload.build("shared_site"), "filter=1", "hidden=1").finish()
    assert "could not be patched" in result.gate("work").spans_reason


@pytest.mark.parametrize("flag", ["protects=1", "writes=1"])
def test_the_code_has_the_programs_own_protection_afterwards(measure, machine, workload, flag):
    def protections(pid):
        return {(rights, name) for _, _, rights, name in mappings(pid)}

    program = workload.build("shared_site", private=True)
    bare = machine.start(program, flag).wait_for("round 1")
    target = measure("attached", program, flag)
    target.run_round()
    target.leave()
    assert protections(target.pid) == protections(bare.pid)
    target.run_round()


def test_a_uprobe_works_again_once_gateprof_has_left(measure, uprobes, workload):
    program = workload.build("shared_site", private=True)
    target = measure("attached", program)
    target.leave()
    before = code_of(target.pid)
    tool = uprobes(program, "work")
    target.run_round()
    assert hits_of(tool) == 100 and code_of(target.pid) == before


@pytest.fixture(params=["forbids_writing_code", "denies_writing_code"])
def hardening(request, machine, workload):
    """A wrapper that forbids writable code: by a filter, as systemd can, or by PR_SET_MDWE."""
    wrapper = workload("confined", request.param)
    if "Invalid argument" in machine.run(wrapper, "true").stderr:
        pytest.skip("needs PR_SET_MDWE, from Linux 6.3")
    return wrapper


@both_ways
@pytest.mark.parametrize("earlier", [False, True])
def test_no_uprobe_harms_a_process_that_may_not_have_writable_code(
    measure, uprobes, workload, hardening, how, earlier
):
    program = workload.build("shared_site", private=True)
    tool = uprobes(program, "work", "discard_code") if earlier else None
    target = measure(how, *hardening, program, "discards=1")
    target.run_round()
    tool = tool or uprobes(program, "work", "rest")
    target.run_round()
    hits_of(tool)
    assert not any(rights.startswith("rwx") for _, _, rights, _ in mappings(target.pid))
    assert all(is_exact(gate) for gate in target.finish().gates)


def test_such_a_process_gets_its_files_pages_back(machine, stat, uprobes, workload, hardening):
    def files():
        """By page, since the uprobes of other tests can keep two mappings from joining."""
        return {
            page: (rights, name)
            for start, end, rights, name in mappings(target.pid)
            if name.startswith("/")
            for page in range(start, end, 4096)
        }

    program = workload.build("shared_site", private=True)
    target = machine.start(hardening, program).wait_for("round 1")
    before, code = files(), code_of(target.pid)
    timer = ["sh", "-c", "echo attached; sleep 60"]
    killed = stat.start("inline", f"{GATES} -p {target.pid}", timer).process.wait_for("attached")
    tool = uprobes(program, "work")
    killed.kill(signal.SIGKILL)
    killed.wait()
    stat("inline", f"{GATES} -p {target.pid}", "true")
    assert files() == before and not has_agent(target.pid)
    assert code_of(target.pid, like=code) == code
    target.kill(signal.SIGUSR1)
    target.wait_for("round 2")
    assert hits_of(tool) == 100


def test_the_kernel_engine_does_not_stop_it_for_the_copies(
    machine, stat, workload, hardening, tmp_path
):
    program = workload.build("shared_site", private=True)
    target = machine.start(hardening, program).wait_for("round 1")
    timer = "echo attached; until [ -e done ]; do sleep 0.02; done"
    running = stat.start("kernel", f"--in work -p {target.pid}", ["sh", "-c", timer])
    running.process.wait_for("attached")
    stat("inline", f"--in work -p {target.pid}", "true")
    (tmp_path / "done").touch()
    assert "another gateprof" in " ".join(running.result().whole.notes)
    assert not os.waitid(os.P_PID, target.pid, os.WSTOPPED | os.WCONTINUED | os.WNOHANG)
    target.kill(signal.SIGUSR1)
    target.wait_for("round 2")


def test_its_samples_keep_their_names(machine, record, workload, hardening, tmp_path):
    target = machine.start(hardening, workload("shared_site", discards=1)).wait_for("round 1")
    options = f"-e page-faults:u -c 1 --in discard_code -p {target.pid}"
    timer = "echo attached; until [ -e done ]; do sleep 0.02; done"
    running = record.start("inline", options, ["sh", "-c", timer])
    running.process.wait_for("attached")
    target.kill(signal.SIGUSR1)
    target.wait_for("round 2")
    (tmp_path / "done").touch()
    assert [s.get("symbol") for s in running.result().samples()].count("discard_code") == 5
