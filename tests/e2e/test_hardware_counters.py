"""Hardware counters inside gates, on a counter that is exact."""

import re

import pytest

pytestmark = [pytest.mark.engines("kernel"), pytest.mark.needs("exact-counters")]

EVENT = "instructions:u"
# Twice as many as the PMU has counters.
CROWD = "-e " + ",".join(f"instructions/name=i{number}/u" for number in range(12))


def every_span(gate, event=EVENT):
    per_span = gate.events[event].per_span
    assert per_span.min == per_span.max
    return per_span.min


def test_each_instruction_is_counted_and_no_probe_is(stat, workload, engine):
    result = stat(engine, f"--in three --in loop --in outer -e {EVENT}", workload("counted"))
    assert result.gate("three").spans == 60
    assert every_span(result.gate("three")) == 3
    assert every_span(result.gate("loop")) == 2 + 2 * 1000
    assert every_span(result.gate("outer")) == 5 + 2 * 3
    assert result.gate("three").events[EVENT].total == 180


def test_switches_and_pauses_are_as_exact(stat, workload, engine):
    gates = "--on loop --off loop%return --name call --in outer --not-in three"
    result = stat(engine, f"{gates} -e {EVENT},instructions", workload("counted"))
    assert every_span(result.gate("call")) == 2002
    assert every_span(result.gate("outer")) == 5
    # The kernel's way to a probe is not quite the same for every probe.
    with_kernel = result.gate("call").events["instructions"]
    assert abs(with_kernel.per_span.p50 - 2002) < with_kernel.probe_cost / 10


def test_multiplexed_counts_are_estimates(stat, workload, engine):
    gate = stat(engine, f"--in loop {CROWD}", workload("counted", rounds=20_000_000, calls=4))
    for number in range(12):
        count = gate.events[f"i{number}"]
        assert 0.3 < count.coverage < 0.7
        assert count.total == pytest.approx(4 * 40_000_000, rel=0.02)
        assert count.per_span.p50 == pytest.approx(40_000_000, rel=0.02)


@pytest.mark.parametrize("view, mark", [("", r"i7 +~[\d,]+ \(\d+\.\d%\)"), ("-x,", ",i7,.*shared")])
def test_every_view_marks_an_estimate(gateprof, workload, engine, view, mark):
    program = workload("counted", rounds=10_000_000, calls=2)
    text = gateprof(f"stat {view} --in loop {CROWD} --", program, engine=engine).check().stderr
    assert len(re.findall(mark, text)) == 2, "the gate and the whole run"
