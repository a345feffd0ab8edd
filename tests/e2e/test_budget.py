"""What the probes cost the target: `overhead`, --budget, and the note of an attached run.

The target's CPU time is the yardstick, so the machine's load does not matter. bench/budget.py
holds the figures to closer bounds.
"""

import os
import re
import signal

import pytest

# Each call costs the target several times the work around it, under either engine.
HOT = {"kernel": dict(calls=400_000, steps=1000), "inline": dict(calls=10_000_000, steps=50)}


def hot(workload, engine, scale=1.0, **more):
    sizes = HOT[engine.removesuffix("-user")]
    calls = int(sizes["calls"] * scale)
    return calls, workload("tribe", "busy", calls=calls, steps=sizes["steps"], **more)


def taken_from_tasks_ns(machine):
    """What interrupts and the hypervisor took. task-clock has it, and a thread's own clock not."""
    ticks = machine.read("/proc/stat").split()[6:9]
    return sum(map(int, ticks)) * 1e9 / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize("events", ["", "-e page-faults"])
def test_overhead_is_the_cpu_time_that_the_target_lost(machine, stat, workload, engine, events):
    _, program = hot(workload, engine, 0.5, waits=0)
    bare_ns = int(machine.run(program).stdout)
    before_ns = taken_from_tasks_ns(machine)
    result = stat(engine, f"--in work {events}", program)
    taken_ns = taken_from_tasks_ns(machine) - before_ns
    probed_ns = int(result.run.stdout)
    assert 0.5 < result.overhead.cpu_ns / (probed_ns - bare_ns) < 2
    assert probed_ns <= result.overhead.target_cpu_ns < probed_ns + taken_ns + 1e8


def test_a_budget_is_kept_and_counts_are_estimated(stat, workload, engine):
    calls, program = hot(workload, engine, 4, waits=0)
    result = stat(engine, "--in work --budget 10% -e task-clock", program)
    assert result.overhead.share < 0.25
    for value in result.events.values():
        assert value.estimated and 0 < value.coverage < 0.9
    assert result.unclosed == 0 and "--budget" in result.gates[0].spans_reason
    least, most = map(int, re.search(r"there were (\d+) to (\d+)", str(result.notes)).groups())
    assert least <= result.spans <= most
    # The pace of calls is even only in CPU time that nothing else disturbs.
    assert least / 2 < calls < most * 2


def test_a_gate_that_was_not_seen_may_have_had_spans(stat, workload, engine):
    _, program = hot(workload, engine, 2, waits=0)
    result = stat(engine, "--in work --in libc:getppid --budget 10% -e task-clock", program)
    unseen = result.gates[1]
    assert unseen.spans == 0 and "--budget" in unseen.spans_reason
    assert re.search(r"there were 0 to [1-9]", str(unseen.notes))


def test_a_recording_has_no_sample_from_while_the_probes_were_out(record, workload, engine):
    program = workload("tribe", "busy", calls=100_000, inside=300, steps=10_000, waits=0)
    if engine != "kernel":
        program = workload("tribe", "busy", calls=2_000_000, inside=200, steps=300, waits=0)
    recording = record(engine, "-e cpu-clock -F 2000 -g --in work --budget 3%", program)
    assert "scaled up" in recording.run.stderr
    outside = [sample for sample in recording.samples() if "work" not in sample.stack]
    # A sample can skid past the closing probe.
    assert len(outside) <= 5 + len(recording.samples()) / 5


def test_probes_within_the_budget_stay_in(stat, workload, engine):
    program = workload("tribe", "busy", calls=100, steps=5_000_000, waits=0)
    result = stat(engine, "--in work --budget 50% -e page-faults", program)
    assert result.spans == 100 and not result.events["page-faults"].get("estimated")


def test_costly_probes_in_an_attached_target_say_so_at_once(machine, stat, workload, engine):
    _, program = hot(workload, engine, 1000)
    target = machine.start(program, unprivileged=engine == "inline-user").wait_for("ready")
    target.kill(signal.SIGUSR1)
    running = stat.start(engine, f"--in work -p {target.pid}")
    running.process.wait_for("--budget").kill(signal.SIGINT)
    assert running.result().spans > 0


@pytest.mark.parametrize("typed", ["5%", " 5 % ", "5", "0.5%"])
def test_a_budget_is_a_percentage(gateprof, typed):
    gateprof("stat --dry-run --in libc:malloc --budget", [typed], "-- true").check()


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--in main --budget 0.05", "needs its % sign"),
        ("--in main --budget 0%", "not from"),
        ("--in main --budget nan%", "not from"),
        ("--in main --budget low", "not a percentage"),
        ("--budget 5%", "needs a gate"),
    ],
)
def test_a_budget_that_makes_no_sense_is_refused(gateprof, flags, cause):
    assert cause in gateprof("stat", flags, "-- true").check(125).stderr


@pytest.mark.engines("inline")
def test_the_probes_part_of_a_wait_is_not_the_spans(stat, workload, engine):
    """Stretches are over a third of the run, and the function a small part of each."""
    result = stat(engine, "--in work -e task-clock", workload("contended", "spins", cpu_ms=400))
    wait_ns = result.events["duration_time"].total - result.events["task-clock"].total
    assert wait_ns < result.whole.events["duration_time"].total / 7


@pytest.mark.engines("inline")
def test_a_wait_that_may_be_the_probes_is_in_the_uncertainty(stat, workload, engine):
    """With no event, the agent cannot tell a wait from a slow call."""
    program = workload("contended", "spins", cpu_ms=200)
    duration = stat(engine, "--in work -e duration_time", program).events["duration_time"]
    assert duration.uncertainty > duration.total / 2 and duration.reason


@pytest.mark.engines("kernel")
def test_a_wait_in_a_trap_is_taken_off(stat, workload, engine):
    gate = stat(engine, "--in work -e task-clock", workload("contended", "spins", cpu_ms=400))
    wall, cpu = gate.events["duration_time"], gate.events["task-clock"]
    assert (wall.raw - wall.total) - (cpu.raw - cpu.total) > 30e6


@pytest.mark.engines("inline")
def test_overhead_holds_what_events_add_to_context_switches(stat, workload, engine):
    """Stopping and starting five events takes far longer than a span's probes."""
    program = workload("contended", "wakes", calls=20_000)
    timed = stat(engine, "--in work -e duration_time", program).overhead
    counted = stat(engine, "--in work -e task-clock,page-faults,context-switches", program).overhead
    assert 2 * timed.cpu_ns < counted.cpu_ns < counted.target_cpu_ns
