"""Counts that a program has by construction."""

import os

import pytest

MS = 1_000_000


@pytest.mark.guests()
def test_faults_outside_the_gate_are_not_counted(stat, workload, engine):
    gate = stat(engine, "--in touch -e page-faults", workload("faults", inside=500, outside=700))
    assert gate.events["page-faults"].total == 500


def test_each_of_200_calls_takes_500_faults(stat, workload, engine):
    program = workload("faults", calls=200, inside=500, outside=130)
    result = stat(engine, "--in touch -e page-faults", program)
    faults = result.events["page-faults"]
    assert (result.spans, result.unclosed, result.missed, result.rejected) == (200, 0, 0, 0)
    assert faults.per_span.min == faults.per_span.p50 == faults.per_span.p90 == 500
    assert faults.total == pytest.approx(100_000, abs=2)
    whole = result.whole.events["page-faults"].total
    assert 126_000 < whole < 128_000
    assert faults.share == pytest.approx(faults.total / whole, abs=0.001)


@pytest.mark.needs("two-cpus")
def test_64_threads_on_2_cpus_keep_their_counts_apart(stat, workload, engine):
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    program = workload("faults", threads=64, calls=4, inside=500, outside=130)
    gate = stat(engine, "--in touch -e page-faults", f"taskset -c {cpus}", program)
    faults = gate.events["page-faults"]
    assert (gate.spans, gate.unclosed, gate.missed) == (256, 0, 0)
    assert faults.per_span.min == faults.per_span.p50 == 500
    assert faults.total == pytest.approx(256 * 500, rel=0.001)


@pytest.mark.guests()
def test_a_sleep_is_one_context_switch_and_no_cpu_time(stat, workload, engine):
    gate = stat(engine, "--in nap -e task-clock,context-switches", workload("timed", us=10_000))
    each = {name: event.per_span for name, event in gate.events.items()}
    assert gate.spans == 20
    assert each["context-switches"].min == each["context-switches"].p50 == 1
    assert each["duration_time"].min > 9.8 * MS
    assert each["task-clock"].p50 < each["duration_time"].p50 / 5


def test_task_clock_is_the_cpu_time_that_the_thread_used(stat, workload, engine):
    gate = stat(engine, "--in work -e task-clock", workload("timed", us=4000))
    assert gate.events["task-clock"].per_span.p50 == pytest.approx(4 * MS, rel=0.1)


@pytest.mark.parametrize(
    "cc, flags",
    [
        ("gcc", "-O0"),
        ("gcc", "-no-pie -fno-pie"),
        ("gcc", "-fcf-protection -fno-plt -g0"),
        ("clang", "-fuse-ld=lld"),
    ],
)
def test_the_answer_does_not_depend_on_the_build(stat, workload, engine, cc, flags):
    program = workload("faults", calls=9, inside=20, outside=30, cc=cc, flags=flags)
    gate = stat(engine, "--in touch -e page-faults", program)
    assert (gate.spans, gate.events["page-faults"].per_span.p50) == (9, 20)


@pytest.mark.engines("kernel", "auto")
@pytest.mark.needs("root")
@pytest.mark.parametrize("flags", ["-static", "-static-pie"])
def test_a_static_program(stat, workload, engine, flags):
    program = workload("faults", calls=9, inside=20, outside=30, flags=flags)
    gate = stat(engine, "--in touch -e page-faults", program)
    assert (gate.spans, gate.events["page-faults"].per_span.p50) == (9, 20)


def test_gates_that_overlap_each_get_their_own_answer(stat, workload, engine):
    flags = "-e page-faults --in tail_direct --name outer --in fault --in migrates"
    result = stat(engine, flags, workload("flow", "tail_direct"))
    outer, inner = result.gate("outer"), result.gate("fault")
    assert (outer.spans, outer.events["page-faults"].per_span.p50) == (10, 20)
    assert (inner.spans, inner.events["page-faults"].per_span.p50) == (32, 10)
    assert result.gate("migrates").spans == 0


def test_one_function_opens_a_gate_and_another_closes_it(stat, workload, engine):
    gate = stat(engine, "--on nap%return --off work -e task-clock", workload("timed", us=4000))
    assert (gate.spans, gate.unclosed) == (20, 0)
    assert gate.events["task-clock"].per_span.p50 == pytest.approx(4 * MS, rel=0.1)


@pytest.mark.engines("kernel")
@pytest.mark.needs("x86_64")
@pytest.mark.parametrize("function", ["pushes", "moves", "steps"])
@pytest.mark.parametrize("end", ["--in {0}", "--on {0} --off {0}%return"])
def test_every_kind_of_trap_is_taken_off(stat, workload, engine, function, end):
    """The function does next to nothing, so most of what the clock read is the probes' cost."""
    gate = stat(engine, end.format(function), workload("leaves", function, calls=3030))
    duration = gate.events["duration_time"]
    assert duration.per_span.p50 < duration.probe_cost


@pytest.mark.engines("inline", "inline-user")
@pytest.mark.parametrize("option", ["", "--skip 1"])
def test_the_probes_cost_comes_off_the_whole_run(stat, workload, engine, option):
    """Ten times as long goes on the probes as on the program."""
    program = workload("hot_spans", calls=1_000_000)
    clock = stat(engine, f"--in tiny {option} -e task-clock", program).whole.events["task-clock"]
    assert clock.estimated
    assert clock.total < 0.6 * clock.raw
