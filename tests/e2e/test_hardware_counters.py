"""Hardware counters inside gates, on a counter that is exact."""

import re

import pytest

pytestmark = [pytest.mark.needs("exact-counters"), pytest.mark.cpus("zen")]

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
    assert abs(with_kernel.per_span.p50 - 2002) <= with_kernel.get("probe_cost", 0) / 10


@pytest.mark.parametrize("user_time", [True, False])
def test_multiplexed_counts_are_estimates(machine, stat, workload, engine, user_time):
    if machine.cpu:
        machine.model("zen", by_time=True, user_time=user_time)
    elif not user_time:
        pytest.skip("only a modelled CPU can do without cap_user_time")
    program = workload("counted", rounds=20_000_000 * (4 if machine.cpu else 1), calls=4)
    bound = 0.02 if user_time else 0.1
    # The model counts nanoseconds as well. If the host stalls the guest just as the events change,
    # that time goes to the wrong one. A bias would show in every run, and such a stall does not.
    for _ in range(5 if machine.cpu else 1):
        gate = stat(engine, f"--in loop {CROWD},task-clock", program)
        expected = gate.events["task-clock"].total if machine.cpu else 4 * 40_000_000
        counts = [gate.events[f"i{number}"] for number in range(12)]
        if all(abs(count.total / expected - 1) <= bound for count in counts):
            break
    for count in counts:
        assert (0.05 if machine.cpu else 0.3) < count.coverage < 0.7
        assert count.total == pytest.approx(expected, rel=bound)
        assert not count.get("per_span"), "no span was counted throughout"


@pytest.mark.parametrize("view, mark", [("", r"i7 +~[\d,]+ \(\d+\.\d%\)"), ("-x,", ",i7,.*shared")])
def test_every_view_marks_an_estimate(machine, gateprof, workload, engine, view, mark):
    if machine.cpu:
        machine.model("zen", by_time=True)
    program = workload("counted", rounds=10_000_000 * (4 if machine.cpu else 1), calls=2)
    text = gateprof(f"stat {view} --in loop {CROWD} --", program, engine=engine).check().stderr
    assert len(re.findall(mark, text)) == 2, "the gate and the whole run"
