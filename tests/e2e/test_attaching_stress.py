"""Attaching and leaving, over and over, against a target that checks all that it does.

--rounds N sets how often: a third as root, a third as nobody, a third killed or stopped.
"""

import random
import re
import signal
import time
from pathlib import Path

import pytest

from harness.machine import wait_until
from harness.traces import code_of, has_agent

pytestmark = pytest.mark.needs("x86_64")
GATES = "--in mix --in fail --in release --in libz.so.1:compressBound -e task-clock"
WARM_UP = 10


@pytest.fixture
def rounds(request):
    return request.config.getoption("rounds")


class Target:
    def __init__(self, machine, process):
        self.machine = machine
        self.process = process
        self.pid = process.pid
        self.code = code_of(self.pid)

    def check_runs(self):
        assert self.process.poll() is None, self.process.stderr
        self.machine.end_older(spared=self.process)

    def memory_kib(self):
        """The least of a few looks, since threads and a library come and go."""
        looks = []
        for _ in range(10):
            status = Path(f"/proc/{self.pid}/status").read_text()
            sizes = (re.search(rf"{key}:\s+(\d+)", status)[1] for key in ("VmSize", "RssAnon"))
            looks.append([int(size) for size in sizes])
            time.sleep(0.003)
        return [min(column) for column in zip(*looks)]

    def finish(self, memory_kib):
        self.check_runs()
        assert not has_agent(self.pid)
        assert code_of(self.pid, like=self.code) == self.code
        for now, before in zip(self.memory_kib(), memory_kib):
            assert now <= before + 256
        self.process.kill(signal.SIGUSR1)
        assert self.process.wait().check().stdout == "ready\nok\n"


@pytest.fixture
def target(machine, workload, engine):
    program = workload("restless", flags="-O2")
    env = {"MALLOC_ARENA_MAX": "1"}
    process = machine.start(program, env=env, unprivileged=engine == "inline-user")
    return Target(machine, process.wait_for("ready"))


@pytest.mark.engines("inline", "inline-user")
def test_attaching_and_leaving_does_no_harm(stat, engine, target, rounds):
    spans = 0
    for number in range(WARM_UP + rounds // 3):
        result = stat(engine, f"{GATES} -p {target.pid}", "sleep 0.005")
        target.check_runs()
        assert not [note for note in result.whole.get("notes", ()) if "agent" in note]
        spans += result.gate("mix").spans
        if number == WARM_UP - 1:
            memory_kib = target.memory_kib()
    assert spans > 0
    target.finish(memory_kib)


@pytest.mark.engines("inline")
def test_gateprof_may_be_killed_or_stopped_at_any_moment(gateprof, stat, engine, target, rounds):
    def measure():
        started = time.monotonic()
        stat(engine, f"{GATES} -p {target.pid}", "sleep 0.005")
        return time.monotonic() - started

    lifetime = min(measure() for _ in range(WARM_UP))
    memory_kib = target.memory_kib()
    chance = random.Random(1)
    for _ in range(rounds // 3):
        running = gateprof.start(f"stat {GATES} -p {target.pid} -- sleep 0.005", engine=engine)
        # The first half of its life goes on reading symbols.
        time.sleep(lifetime * chance.uniform(0.4, 1.1))
        if chance.random() < 0.3:
            running.kill(signal.SIGSTOP)
            time.sleep(0.01)
            wait_until(lambda: not stopped_threads(target.pid), "the target to run on")
            running.kill(signal.SIGCONT)
        else:
            running.kill(signal.SIGKILL)
        assert running.wait().status != 125, running.stderr
        target.check_runs()
    measure()
    target.finish(memory_kib)


@pytest.mark.engines("inline")
def test_patches_may_go_in_and_out_under_running_threads(stat, engine, target, rounds):
    flags = f"{GATES} --budget 1% -p {target.pid}"
    result = stat(engine, flags, f"sleep {rounds / 80}", timeout=120 + rounds / 80)
    assert result.gate("mix").events["duration_time"].coverage < 1
    target.finish(target.memory_kib())


def stopped_threads(pid):
    found = []
    for status in Path(f"/proc/{pid}/task").glob("*/status"):
        try:
            found += re.findall(r"State:\s+[tT]", status.read_text())
        except OSError:
            pass
    return found
