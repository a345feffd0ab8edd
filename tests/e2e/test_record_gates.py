"""record with gates: which samples are kept, and what they know."""

import os
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

import pytest

from harness import ROOT
from harness.machine import wait_until
from harness.program import parse_json

CLOCK = "-e cpu-clock -F 1000"
EVERY_FAULT = "-e page-faults:u -c 1"
WORK = ("touch", "excluded")


def faults_by_function(recording):
    """Leaves out the faults that bring the program's own code in."""
    samples = recording.samples()
    return Counter(s.symbol for s in samples if s.get("symbol") in WORK)


@pytest.mark.guests()
def test_only_samples_inside_the_gate_are_kept(record, workload, engine, machine):
    event = "-e cycles:u -c 1000000" if machine.arch == "aarch64" else CLOCK
    samples = record(engine, f"{event} -g --in inside", workload("sampled", "paths")).samples()
    assert len(samples) > 10
    for sample in samples:
        assert "inside" in sample.stack and "main" in sample.stack
        assert "outside" not in sample.stack
        assert 1 <= sample.gates["inside"] <= 20


@pytest.mark.needs("tool:perf")
def test_perf_sees_the_same_samples_and_stacks(record, workload, engine):
    recording = record(engine, f"{CLOCK} -g --in inside", workload("sampled", "paths"))
    stacks = recording.perf("script -F ip,sym").strip().split("\n\n")
    assert len(stacks) == len(recording.samples()) > 10
    assert all(" inside\n" in stack and " outside" not in stack for stack in stacks)


@pytest.mark.needs("tool:sqlite3")
def test_stacks_are_whole_through_debians_libraries(record, engine):
    flags = f"{CLOCK} -g --in sqlite3_step"
    recording = record(engine, flags, "sqlite3 :memory:", stdin=ROOT / "examples/orders.sql")
    stacks = [sample.stack for sample in recording.samples()]
    assert len(stacks) > 10
    assert all("sqlite3_step" in stack for stack in stacks)
    assert all(any("__libc_start_main" in frame for frame in stack) for stack in stacks)


@pytest.mark.engines("kernel")
def test_a_system_call_has_only_kernel_samples(record, workload, engine):
    command = workload("sampled", "reads", calls=1000, us=50)
    samples = record(engine, "-e cpu-clock -g --in syscall:read", command).samples()
    assert len(samples) > 10
    assert all("kernel" in sample.object and "helper" not in sample.stack for sample in samples)
    assert sum(any("sys_read" in f for f in s.stack) for s in samples) > 0.9 * len(samples)


def test_each_sample_knows_its_gates_and_spans(record, workload, engine):
    command = workload("sampled", "faults", calls=4)
    recording = record(engine, f"{EVERY_FAULT} --in parent --in touch", command)
    seen = Counter(
        (s.symbol, s.gates.get("parent"), s.gates.get("touch"))
        for s in recording.samples()
        if s.get("symbol") in WORK
    )
    expected = Counter()
    for call in range(1, 5):
        expected["touch", call, 2 * call - 1] = 5
        expected["excluded", call, None] = 7
        expected["touch", None, 2 * call] = 3
    assert seen == expected


@pytest.mark.parametrize(
    "gate, touch, excluded",
    [
        ("--in parent --not-in excluded", 50, 0),
        ("--in 'parent > touch'", 50, 0),
        ("--in parent --skip 2 --every 4", 10, 14),
        ("--in parent --calls 3", 15, 21),
        ("--in touch --if 'arg0 == 3'", 30, 0),
        ("--on excluded --off touch", 0, 70),
    ],
)
def test_gate_options_choose_the_samples(record, workload, engine, gate, touch, excluded):
    recording = record(engine, f"{EVERY_FAULT} {gate}", workload("sampled", "faults", calls=10))
    assert faults_by_function(recording) == Counter(touch=touch, excluded=excluded)


def test_the_exact_count_stands_beside_the_samples(record, workload, engine):
    command = workload("sampled", "pages", calls=10, pages=1000)
    event = record(engine, "-e page-faults:u -c 7 --in touch", command).report().events[0]
    assert 10000 <= event.counted <= 10003
    assert abs(event.period - 10000) <= 7 * (os.cpu_count() + 1)


def test_a_gate_can_have_its_own_event(record, workload, engine):
    events = "page-faults/period=1,name=a,gate=touch/u,page-faults/period=1,name=b,gate=excluded/u"
    command = workload("sampled", "faults", calls=10)
    samples = record(engine, f"-e {events} --in touch --in excluded", command).samples()
    seen = Counter((s.event, s.symbol) for s in samples if s.get("symbol") in WORK)
    assert seen == {("a", "touch"): 80, ("b", "excluded"): 70}


@pytest.mark.engines("kernel")
def test_a_wide_scope_lets_other_threads_through(record, workload, engine):
    command = workload("sampled", "delegate", calls=100)
    gate = f"{EVERY_FAULT} --in wait_for_worker"
    assert faults_by_function(record(engine, f"{gate} --scope process", command))["touch"] == 100
    assert faults_by_function(record(engine, gate, command))["touch"] == 0


def test_limit_is_exact_with_busy_threads(record, workload, engine):
    command = workload("sampled", "paths", threads=8, calls=2, us=3000)
    for _ in range(20 if engine == "kernel" else 5):
        recording = record(engine, "-e cpu-clock -F 10000 --in inside --limit 100", command)
        assert len(recording.samples()) == 100
        assert recording.run.stdout == "done\n"


@pytest.mark.engines("kernel")
def test_an_attached_recorder_leaves_at_its_limit(record, workload, machine, engine):
    target = machine.start(workload("sampled", "steps", calls=100)).wait_for("one")
    running = record.start(engine, f"{EVERY_FAULT} --in touch --limit 40 -p {target.pid}")
    wait_until(running.path.exists, "the recording")
    target.kill(signal.SIGUSR1)
    assert len(running.result().samples()) == 40
    assert target.wait_for("two").poll() is None


def test_slower_than_puts_the_rare_path_on_top(record, workload, engine):
    command = workload("sampled", "requests", calls=100, us=2000, slow_us=40000)

    def shares(gate):
        samples = record(engine, f"{CLOCK} -g {gate}", command).samples("cpu-clock")
        return Counter(f for s in samples for f in s.stack if f in ("fast_path", "slow_path"))

    every, slow = shares("--in request"), shares("--in request --slower-than 35ms")
    assert every["fast_path"] > every["slow_path"]
    assert slow["slow_path"] > 3 * slow["fast_path"] and slow["slow_path"] > 20


def test_a_condition_on_the_result_keeps_only_those_spans(record, workload, engine):
    command = workload("sampled", "requests", calls=100, us=500, slow_us=10000)
    samples = record(engine, f"{CLOCK} --in request --if '(int)ret < 0'", command).samples()
    assert {sample.gates["request"] for sample in samples} == {50, 100}


def test_a_sleep_is_shown_with_its_stack_and_length(record, gateprof, workload, engine):
    command = workload("sampled", "requests", calls=100, us=100, slow_us=20000, sleep_us=200000)
    recording = record(engine, f"{CLOCK} --in request --slower-than 200ms", command)
    off = [s for s in recording.samples("offcpu-time") if s.period >= 200_000_000]
    assert {50, 100} <= {sample.gates["request"] for sample in off}
    if engine == "inline-user" or not gateprof.machine.is_root:
        assert "no stacks" in recording.run.stderr
        return
    naps = [sample for sample in off if "nap" in sample.stack]
    assert len(naps) == 2 and all("main" in sample.stack for sample in naps)
    assert "nap" in gateprof("report -i", recording.path).check().stdout


@pytest.mark.alone
def test_time_on_and_off_the_cpu_adds_up_to_the_spans(record, machine, workload, engine, tmp_path):
    """A wait inside a probe is in no span's duration, so the target is kept from preemption."""
    spans = tmp_path / "spans"
    command = workload("sampled", "requests", calls=100, us=100, slow_us=20000, sleep_us=50000)
    if machine.run("chrt -f 1 true", unprivileged=engine == "inline-user").status == 0:
        command = ["chrt", "-f", "1", *command]
    recording = record(engine, f"{CLOCK} --off-cpu --in request --spans {spans}", command)
    whole = sum(parse_json(line).events.duration_time for line in spans.read_text().splitlines())
    on, off = recording.report().events
    assert on.counted + off.period == pytest.approx(whole, rel=0.02)


@pytest.mark.engines("inline-user")
def test_time_on_the_cpu_is_not_what_a_few_samples_show(record, workload, engine):
    command = workload("sampled", "requests", calls=100, us=100, sleep_us=1000)
    gate = record(engine, "-e page-faults --off-cpu --in request", command).report().gates[0]
    assert gate.on_cpu is None, "most spans have no sample, and so no duration in the file"
    # Most of this is spent in the kernel, which this user may not sample.
    command = workload("sampled", "pages", calls=1, pages=20000)
    gate = record(engine, "-e cpu-clock --off-cpu --in touch", command).report().gates[0]
    assert gate.on_cpu == gate.events[0].counted
    assert gate.top[0].on_cpu + gate.top[0].off_cpu == gate.top[0].duration


@pytest.mark.engines("kernel", "inline")
def test_a_call_that_hangs_until_it_is_killed_keeps_its_samples(record, workload, engine):
    command = workload("sampled", "requests", calls=50, us=1, sleep_us=60_000_000)
    flags = f"{CLOCK} -g --in nap --slower-than 10ms"
    running = record.start(engine, flags, ["sh", "-c", 'echo $$; exec "$@"', "sh", *command])
    pid = int(wait_until(lambda: running.process.stdout, "the target's id"))
    wait_until(lambda: "nanosleep" in Path(f"/proc/{pid}/wchan").read_text(), "the call to hang")
    time.sleep(0.02)
    os.kill(pid, signal.SIGTERM)
    recording = running.result(status=128 + signal.SIGTERM)
    assert any("nap" in sample.stack for sample in recording.samples("offcpu-time"))
    assert recording.report().gates[0].top[0].unclosed
    assert "lost" not in recording.run.stderr


@pytest.mark.needs("root")
@pytest.mark.engines("inline")
@pytest.mark.parametrize("flags, excluded", [("", 7), ("--not-in excluded", 0)])
def test_a_program_that_is_handed_to_the_kernel_engine_has_gated_samples(
    record, workload, tmp_path, engine, flags, excluded
):
    program, *arguments = workload("sampled", "faults", calls=4)
    setuid = Path(shutil.copy(program, tmp_path))
    setuid.chmod(0o4755)
    command = ["sh", "-c", '"$@"; exit', "sh", setuid, *arguments]
    recording = record(engine, f"{EVERY_FAULT} --in parent {flags}", command)
    assert "the kernel engine measured" in recording.run.stderr
    seen = Counter((s.symbol, s.gates["parent"]) for s in recording.samples())
    for call in range(1, 5):
        assert (seen["touch", call], seen["excluded", call]) == (5, excluded)


def test_a_long_span_spills_and_loses_nothing(record, workload, engine):
    command = workload("sampled", "pages", calls=1, pages=120000)
    recording = record(engine, f"{EVERY_FAULT} -m 2M --in touch --slower-than 1us", command)
    report = recording.report()
    assert report.events[0].samples + report.lost >= 120000 >= report.events[0].samples - 3


@pytest.mark.engines("kernel")
def test_a_lost_sample_is_counted_once(record, workload, engine):
    command = workload("sampled", "pages", calls=20)
    report = record(engine, f"{EVERY_FAULT} -m 1 --in touch", command).report()
    # A few of the lost records may have been of maps and threads.
    assert 0 <= report.samples + report.lost + report.events[0].skipped - 20000 < 200


def test_the_probes_own_samples_are_counted_apart(record, workload, engine):
    calls = 100_000 if engine == "kernel" else 300_000
    command = workload("sampled", "hot", calls=calls)
    recording = record(engine, "-e cpu-clock -g --in hot_loop --in hold_register", command)
    assert "in the probes left out" in recording.run.stderr
    for sample in recording.samples():
        assert "gateprof" not in os.path.basename(sample.object) and "uprobe" not in sample.object
        assert sample.context != "task" or not any("uprobe" in frame for frame in sample.stack)
        assert "main" in sample.stack


@pytest.mark.needs("root")
@pytest.mark.guests("6.1")
@pytest.mark.engines("kernel", "inline")
def test_tracepoints_are_sampled_with_their_fields(record, workload, engine):
    flags = "-g -e syscalls:sys_enter_write,task:task_rename --in writes_inside"
    recording = record(engine, flags, workload("sampled", "writes", calls=5))
    writes = recording.samples("syscalls:sys_enter_write")
    assert [(s.raw.fields.fd, s.raw.fields["count"]) for s in writes] == [(77, 3), (78, 4)] * 5
    assert all("writes_inside" in sample.stack for sample in writes)
    assert [s.raw.fields.newcomm for s in recording.samples("task:task_rename")] == ["renamed"] * 5


@pytest.mark.engines("kernel")
def test_a_tracepoint_keeps_its_filter_period_and_strings(record, workload, engine):
    command = workload("sampled", "writes", calls=6)
    event = "-e syscalls:sys_enter_write"
    samples = record(engine, f"{event} --filter 'fd > 77' --in writes_inside", command).samples()
    assert [sample.raw.fields.fd for sample in samples] == [78] * 6
    samples = record(engine, f"{event} -c 4 --in writes_inside", command).samples()
    assert [sample.period for sample in samples] == [4] * 3
    flags = "-e sched:sched_process_exec --in syscall:execve"
    samples = record(engine, flags, "env /bin/true").samples()
    assert samples[-1].raw.fields.filename == "/bin/true"


@pytest.mark.engines("kernel")
def test_a_tracepoint_is_still_sampled_after_a_child_has_ended(record, engine):
    events = "-e sched:sched_process_exec -e sched:sched_process_exit --filter 'pid > 0'"
    gates = "--in syscall:execve --in syscall:exit_group"
    recording = record(engine, f"{events} {gates}", ["sh", "-c", "/bin/true; /bin/true; exit"])
    assert [event.samples for event in recording.report().events] == [2, 3]


@pytest.mark.needs("tool:perf")
@pytest.mark.engines("kernel")
def test_a_gated_tracepoint_is_not_hidden_from_perf(record, workload, engine):
    command = ["perf", "stat", "-x,", "-e", "syscalls:sys_enter_write", "--"]
    command += workload("sampled", "writes", calls=5)
    recording = record(engine, "-e syscalls:sys_enter_write --in writes_inside", command)
    assert "16,,syscalls:sys_enter_write" in recording.run.stderr
    assert len(recording.perf("script").splitlines()) == 10


@pytest.mark.engines("kernel")
@pytest.mark.parametrize("gate", ["", "--in send_packet"])
def test_context_keeps_only_that_context(record, workload, engine, gate):
    events = "-e net:netif_receive_skb,syscalls:sys_enter_sendto"
    command = workload("sampled", "packets", calls=300)
    recording = record(engine, f"{events} {gate} --context softirq", command)
    seen = Counter((s.event, s.context) for s in recording.samples())
    assert set(seen) == {("net:netif_receive_skb", "softirq")}
    assert 300 <= seen.total() == recording.event("net:netif_receive_skb").counted < 320


@pytest.mark.engines("kernel")
def test_a_timer_samples_the_context_beneath_it(record, workload, engine):
    command = workload("sampled", "packets", calls=20000)
    samples = record(engine, "-e cpu-clock -g --context softirq", command).samples()
    assert len(samples) > 10
    assert {s.context for s in samples} == {"softirq"}
    # The kernel cannot unwind from a retpoline, so such a sample has no frame to check it by.
    unwound = [s for s in samples if any("syscall" in frame.lower() for frame in s.stack)]
    assert len(unwound) > len(samples) / 2
    assert all(any("softirq" in frame for frame in s.stack) for s in unwound)


@pytest.mark.engines("kernel")
def test_no_span_of_a_running_target_comes_before_the_samplers(record, workload, machine, engine):
    target = machine.start(workload("sampled", "pages", calls=10**9, pages=10, wait=1))
    target.wait_for("ready").kill(signal.SIGUSR1)
    recording = record(engine, f"{EVERY_FAULT} --in touch --calls 3 -p {target.pid}")
    assert faults_by_function(recording)["touch"] == 30
