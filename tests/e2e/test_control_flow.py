"""A span is right however its function is entered, interrupted and left.

In the workload `flow`, a call that ends normally takes 20 page faults, and 70 follow it.
"""

import signal

import pytest


@pytest.fixture
def measure(stat, workload, engine):
    def run(case, status=0, **parameters):
        program = workload("flow", case, **parameters)
        return stat(engine, f"--in {case} -e page-faults", program, status=status)

    return run


def check_spans(gate, closed, unclosed=0):
    faults = gate.events["page-faults"]
    assert (gate.spans, gate.unclosed, gate.missed) == (closed, unclosed, 0)
    assert faults.per_span.min == faults.per_span.p50 == 20


def check_nothing_leaks_in(gate):
    """First touches of code and stack add a few faults; a span left open would add 70."""
    faults = gate.events["page-faults"]
    assert faults.per_span.max < 40
    assert 20 * gate.spans <= faults.total < 20 * (gate.spans + gate.unclosed) + 50


@pytest.mark.parametrize("depth", [1, 100, 20_000])
def test_a_recursive_call_is_one_span(measure, depth):
    check_spans(measure("recursive", depth=depth, calls=5), 5)


def test_a_time_that_is_mostly_the_probes_cost_is_an_estimate(stat, workload, engine):
    """Time on the CPU, since a wait for one would add to what is left."""
    program = workload("hot_spans", calls=20_000)
    result = stat(engine, "--in run --in tiny -e task-clock", program)
    for name in ("run", "tiny"):
        time = result.gate(name).events["task-clock"]
        assert 0 < time.uncertainty < time.raw
        assert time.get("estimated", False) == (time.uncertainty > time.total / 10)
    inner, outer = (result.gate(name).events["task-clock"] for name in ("tiny", "run"))
    assert outer.uncertainty > inner.uncertainty


def test_a_long_span_needs_no_mark(stat, workload, engine):
    program = workload("hot_spans", calls=20, steps=1_000_000)
    time = stat(engine, "--in chain -e page-faults", program).gate("chain").events["duration_time"]
    assert time.uncertainty > 0 and "estimated" not in time


@pytest.mark.guests()
@pytest.mark.parametrize(
    "case", ["tail_direct", "tail_plt", "tail_indirect", "tail_chain", "tail_mutual", "tail_loop"]
)
def test_a_tail_call_belongs_to_the_span(measure, case):
    gate = measure(case)
    check_spans(gate, 10)
    check_nothing_leaks_in(gate)


@pytest.mark.needs("x86_64")
def test_a_tail_call_may_go_to_a_computed_address(measure):
    gate = measure("tail_direct", flags="-mcmodel=large")
    check_spans(gate, 10)
    check_nothing_leaks_in(gate)


@pytest.mark.parametrize("case", ["preempted", "signalled", "jumps_within"])
def test_an_interruption_does_not_end_the_span(measure, case):
    gate = measure(case)
    check_spans(gate, 10)
    check_nothing_leaks_in(gate)


@pytest.mark.needs("two-cpus")
@pytest.mark.guests("6.1")
def test_a_span_follows_its_thread_between_cpus(measure):
    gate = measure("migrates")
    check_spans(gate, 10)
    check_nothing_leaks_in(gate)


@pytest.mark.guests("arm64")
def test_longjmp_leaves_a_span_unclosed(measure):
    gate = measure("jumps")
    check_spans(gate, 5, unclosed=5)
    check_nothing_leaks_in(gate)


@pytest.mark.parametrize(
    "case, status",
    [("ends_thread", 0), ("ends_process", 7), ("crashes", 128 + signal.SIGKILL), ("execs", 0)],
)
def test_the_end_of_a_thread_leaves_its_span_unclosed(measure, case, status):
    gate = measure(case, status)
    check_spans(gate, 9, unclosed=1)
    assert gate.events["page-faults"].per_span.max < 40


def test_an_exception_leaves_a_span_unclosed(stat, workload, engine):
    gate = stat(engine, "--in shop::order -e page-faults", workload("throws"), status=3)
    check_spans(gate, 20, unclosed=10)
    assert 20 * 20 <= gate.events["page-faults"].total < 30 * 20 + 100


def test_an_exception_caught_inside_does_not_end_the_span(stat, workload, engine):
    check_spans(stat(engine, "--in shop::recover -e page-faults", workload("throws"), status=3), 30)


@pytest.mark.engines("kernel")
def test_the_return_from_a_signal_is_a_span_like_any_system_call(stat, engine):
    script = "trap : USR1; kill -USR1 $$; kill -USR1 $$; kill -USR1 $$"
    gate = stat(engine, "--in syscall:rt_sigreturn -e page-faults", ["sh", "-c", script])
    assert (gate.spans, gate.unclosed) == (3, 0)


@pytest.mark.needs("x86_64")
@pytest.mark.engines("auto")
@pytest.mark.parametrize("function", ["added", "hidden"])
def test_no_patch_covers_a_case_whose_table_is_not_found(stat, workload, engine, function):
    gate = stat(engine, f"--in {function} -e page-faults", workload("tables"))
    assert gate.run.stdout == "12 12 11 11 10 10 0 0 "
    assert (gate.spans, gate.unclosed) == (4, 0)
