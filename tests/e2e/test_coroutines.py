"""Spans that follow a fibre, a C++ coroutine or a Rust future from turn to turn."""

import json
from collections import Counter

import pytest
from harness.program import parse_json

FAULTS = "-e page-faults"
SWITCHES = [
    pytest.param("", id="swapcontext"),
    pytest.param("-static", id="static"),
    pytest.param("-DOWN", id="own", marks=pytest.mark.needs("x86_64")),
    pytest.param("-DBOOST -lboost_context", id="boost", marks=pytest.mark.needs("boost")),
]


def spans_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def faults_in_each(gate):
    """The page faults that every span took, which must be the same, and not marked."""
    faults = gate.events["page-faults"]
    assert not faults.get("reason") and not gate.events["duration_time"].get("reason")
    assert faults.per_span.min == faults.per_span.max
    return faults.per_span.max


def assert_durations_are_the_programs(gate, run):
    """Each line has a call's time by its own clock, and by its caller's. Probes lie between."""
    inner, outer = zip(*(map(int, line.split()[-2:]) for line in run.stdout.splitlines()))
    duration = gate.events["duration_time"]
    assert gate.spans == len(inner)
    assert duration.total <= 1.01 * sum(outer) and duration.per_span.max <= 1.01 * max(outer)
    # Every call waits out sleeps of the scheduler, which no probe's cost can take from it.
    assert duration.per_span.min >= 1_000_000


@pytest.mark.parametrize("flags", SWITCHES)
def test_a_span_follows_its_fibre_from_thread_to_thread(stat, workload, engine, flags):
    result = stat(engine, f"--in handle --in parse {FAULTS}", workload("fibres", flags=flags))
    handle, parse = result.gate("handle"), result.gate("parse")
    assert (handle.spans, handle.unclosed, faults_in_each(handle)) == (20, 0, 10)
    assert (parse.spans, parse.unclosed, faults_in_each(parse)) == (25, 0, 3)
    assert_durations_are_the_programs(handle, result.run)


@pytest.mark.guests()
def test_guards_go_along_with_a_fibre(stat, workload, engine):
    flags = f"--in 'handle > parse' --in handle --not-in parse --by arg0 {FAULTS}"
    result = stat(engine, flags, workload("fibres"))
    assert [(gate.spans, faults_in_each(gate)) for gate in result.gates] == [(20, 3), (20, 7)]
    assert [row.spans for row in result.gates[1].by] == [4] * 5


@pytest.mark.guests()
@pytest.mark.engines("kernel")
def test_a_wider_scope_stays_open_while_a_fibre_is_suspended(stat, workload, engine):
    """It also loads the deepest calls of the BPF programs, which older kernels limit."""
    flags = f"--in handle --scope process --not-in parse --if 'self < 9' --by self --top 1 {FAULTS}"
    gate = stat(engine, flags, workload("fibres", fibres=1))
    assert (gate.spans, gate.unclosed, gate.missed) == (4, 0, 0)


def test_a_suspended_fibre_uses_no_cpu_time(stat, workload, engine):
    gate = stat(engine, "--in handle -e task-clock", workload("fibres", fibres=20))
    assert 0 < gate.events["task-clock"].total <= gate.whole.events["task-clock"].total
    assert gate.events["duration_time"].total >= 80 * 3_000_000


def test_values_stay_with_a_fibres_span(stat, workload, engine, tmp_path):
    path = tmp_path / "spans"
    flags = f"--in handle --if 'self != 2' --show self,ret --spans {path}"
    result = stat(engine, flags, workload("fibres"))
    own = [tuple(map(int, line.split()[:2])) for line in result.run.stdout.splitlines()]
    seen = [(span["show"]["self"], int(str(span["show"]["ret"]), 0)) for span in spans_in(path)]
    assert sorted(seen) == sorted(call for call in own if call[0] != 2)


def test_a_fibre_that_never_comes_back_is_unclosed(stat, workload, engine):
    gate = stat(engine, "--in handle", workload("fibres", stuck=3))
    assert (gate.spans, gate.unclosed, gate.missed) == (20, 3, 0)


def test_ten_thousand_fibres_are_suspended_at_once(stat, workload, engine):
    command = workload("fibres", fibres=10000, calls=1, threads=2, pages=0)
    gate = stat(engine, "--in handle", command)
    assert (gate.spans, gate.unclosed, gate.missed) == (10000, 0, 0)


def test_samples_carry_the_span_of_the_fibre_that_ran(record, workload, engine):
    recording = record(engine, f"--in handle {FAULTS} -c 1", workload("fibres"))
    places = Counter(span for sample in recording.samples() for span in sample.gates.items())
    assert places == {("handle", n + 1): 10 for n in range(20)}


def test_why_gives_the_time_between_turns_to_the_queue(gateprof, workload, engine, tmp_path):
    path = tmp_path / "why.json"
    command = workload("fibres", fibres=2, calls=100, stall=40000)
    flags = f"why --json -o {path} --in handle --slower-than 30ms --"
    gateprof(flags, command, engine=engine).check()
    answer = parse_json(path.read_text())
    assert (answer.spans, answer.causes[0].state) == (200, "queued")
