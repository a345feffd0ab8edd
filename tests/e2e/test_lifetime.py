"""Which processes a run measures, for how long, and what its clock says."""

import os
import re
import signal
import time

import pytest

from harness.machine import AS_NOBODY
from harness.program import parse_json

ALL = ("auto", "kernel", "inline", "inline-user")
either_user = pytest.mark.parametrize("unprivileged", [False, True], ids=["caller", "nobody"])


def attach(start, target, tmp_path, *flags, **options):
    """Starts gateprof on a target that waits for SIGUSR1, and sends that once it measures."""
    for name in "ctl", "ack":
        os.mkfifo(tmp_path / name)
        (tmp_path / name).chmod(0o666)
    with open(tmp_path / "ctl", "r+b", 0) as control, open(tmp_path / "ack", "r+b", 0) as ack:
        words = f"{' '.join(flags)} --control fifo:ctl,ack -p {target.wait_for('ready').pid}"
        running = start(words, **options)
        control.write(b"ping\n")
        os.set_blocking(ack.fileno(), False)
        process = getattr(running, "process", running)
        while not ack.read(16):
            assert process.poll() is None, process.stderr
            time.sleep(0.01)
    target.kill(signal.SIGUSR1)
    return running


def attach_stat(stat, engine, target, tmp_path, flags, **options):
    def start(words, **more):
        return stat.start(engine, words, **more)

    return attach(start, target, tmp_path, flags, **options)


@pytest.mark.engines(*ALL)
@pytest.mark.parametrize("flags, spans", [("", 407), ("--no-inherit", 7)])
def test_p_takes_the_descendants_that_already_run(
    machine, stat, workload, tmp_path, engine, flags, spans
):
    target = machine.start(workload("tribe", "prefork"), unprivileged=engine == "inline-user")
    result = attach_stat(stat, engine, target, tmp_path, f"--in work {flags}").result()
    assert result.spans == spans
    assert "outlived" not in str(result)


@either_user
@pytest.mark.needs("x86_64")
def test_a_function_that_cannot_be_patched_leaves_the_others_inline(
    machine, stat, workload, tmp_path, unprivileged
):
    target = machine.start(workload("tribe", "prefork"), unprivileged=unprivileged)
    flags = "--in work --in tiny -e task-clock,page-faults"
    result = attach_stat(stat, None, target, tmp_path, flags, unprivileged=unprivileged).result()
    assert result.engine == "inline"
    assert [gate.spans for gate in result.gates] == [407, 407]
    assert result.gate("tiny").events["page-faults"].per_span.p50 == 0


def test_counters_take_them_too(machine, stat, workload, tmp_path):
    target = machine.start(workload("tribe", "prefork"))
    result = attach_stat(stat, None, target, tmp_path, "-e page-faults --by process").result()
    assert len(result.whole.by) == 5


@pytest.mark.engines(*ALL)
def test_record_takes_them_too(machine, gateprof, workload, tmp_path, engine):
    program = workload("tribe", "prefork", inside=200000)
    target = machine.start(program, unprivileged=engine == "inline-user")

    def start(words):
        return gateprof.start("record -o tribe.data", words, engine=engine)

    said = attach(start, target, tmp_path, "--in work -e task-clock -F 5000").wait().check()
    assert "from 407 spans" in said.stderr
    lines = gateprof("script -i tribe.data --json").check().stdout.splitlines()
    assert len({parse_json(line).pid for line in lines}) >= 4


@pytest.mark.needs("root")
def test_a_descendant_that_the_user_may_not_measure_is_named(machine, stat, tmp_path):
    script = f"sleep 60 & exec {' '.join(AS_NOBODY)} sh -c 'echo ready; exec sleep 60'"
    target = machine.start("sh -c", [script]).wait_for("ready")
    result = stat(None, f"-p {target.pid}", "true", unprivileged=True)
    assert any(re.search(r"descendant \w+\[\d+\] is left out", note) for note in result.whole.notes)


@either_user
def test_a_daemon_is_named_and_the_counts_are_marked(stat, workload, tmp_path, unprivileged):
    try:
        result = stat(None, "--in work", workload("tribe", "daemon"), unprivileged=unprivileged)
    finally:
        (tmp_path / "go").touch()
    assert result.spans == 1
    assert result.events["duration_time"].estimated
    assert any(re.search(r"tribe\[\d+\] outlived.*--wait-all", n) for n in result.whole.notes)
    assert "outlived" in result.gates[0].spans_reason


def test_an_attached_run_is_titled_with_its_target(gateprof, machine, workload):
    target = machine.start(workload("tribe", "prefork")).wait_for("ready")
    table = gateprof(f"stat -p {target.pid} -- true").check().stderr
    assert f"whole run: tribe (pid {target.pid})" in table


@pytest.mark.engines(*ALL)
def test_wait_all_measures_a_daemon_to_its_end(stat, workload, tmp_path, engine):
    script = '"$@"; echo detached; exit 3'
    running = stat.start(
        engine, "--in work --wait-all", "sh -c", [script, "sh"], workload("tribe", "daemon")
    )
    running.process.wait_for("detached")
    time.sleep(0.1)
    (tmp_path / "go").touch()
    result = running.result(status=3)
    assert (result.spans, result.exit_status) == (1001, 3)
    assert "outlived" not in str(result)


@either_user
def test_wait_all_needs_no_gate(stat, workload, unprivileged):
    late = ["sh", "-c", '(sleep 0.2; "$@") &', "sh", *workload("faults", inside=3000, outside=0)]
    result = stat(None, "--wait-all -e page-faults", late, unprivileged=unprivileged)
    assert result.whole.events["page-faults"].total >= 3000
    assert result.whole.events["duration_time"].total >= 2e8


@pytest.mark.parametrize("flags", ["--no-inherit -- true", "-a -- true", "-p 1 -- true"])
def test_wait_all_is_refused_where_it_has_nothing_to_wait_for(gateprof, flags):
    assert "--wait-all" in gateprof("stat --wait-all", flags).check(125).stderr


def assert_clock_is_left_alone(result):
    clock = result.whole.events["duration_time"]
    assert clock.total == clock.raw and not clock.get("estimated")


@either_user
@pytest.mark.needs("tool:make")
def test_many_short_processes_last_as_long_as_the_clock_says(stat, tmp_path, unprivileged):
    (tmp_path / "many.mk").write_text(
        "all: $(addprefix t,$(shell seq 100))\n\t@date +%s%N\n"
        "t%: first\n\t@basename $@ >/dev/null\nfirst:\n\t@date +%s%N\n"
    )
    result = stat(None, "--in libc:malloc", "make -j8 -f many.mk", unprivileged=unprivileged)
    first_ns, last_ns = map(int, result.run.stdout.split())
    assert result.whole.events["duration_time"].total >= last_ns - first_ns
    assert_clock_is_left_alone(result)


@pytest.mark.engines(*ALL)
def test_two_threads_cannot_have_more_than_twice_the_run(
    machine, stat, workload, tmp_path, engine
):
    program = workload("tribe", "busy", threads=2, calls=20000, inside=1000)
    target = machine.start(program, unprivileged=engine == "inline-user")
    result = attach_stat(stat, engine, target, tmp_path, "--in work").result()
    assert result.spans == 40000
    assert result.events["duration_time"].total <= 2 * result.whole.events["duration_time"].total
    assert_clock_is_left_alone(result)


@pytest.mark.needs("x86_64")
def test_a_gate_that_could_not_be_placed_has_no_count_of_spans(stat, workload):
    result = stat("inline", "--in 'too_sh*' --in twice", workload("awkward"))
    assert result.gate("twice").spans == 20
    assert result.gate("too_short").spans is None and result.gate("too_short").reason
