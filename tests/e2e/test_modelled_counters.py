"""Counting on the modelled CPUs, where each call of work() is exactly 1,000 of every event."""

import json

import pytest

from harness.program import parse_json

DEFAULTS = ("cycles", "instructions", "branch-misses", "cache-misses")
EIGHT = [f"r{number}" for number in range(1, 9)]


def assert_exact(gate, event, spans, each=1000):
    count = gate.events[event]
    assert (count.per_span.min, count.per_span.max) == (each, each), event
    assert (count.total, count.coverage) == (spans * each, 1), event
    assert not count.get("reason"), event


def assert_defaults_exact(result, spans):
    assert result.spans == spans
    for event in DEFAULTS:
        assert_exact(result, event, spans)
        whole = result.whole.events[event]
        assert (whole.total, whole.coverage) == (spans * 1300, 1), event
    assert result.gates[0].metrics["IPC"].value == 1


@pytest.mark.cpus()
def test_the_default_events_are_exact_in_a_long_thread(stat, workload, engine):
    assert_defaults_exact(stat(engine, "--in work", workload("retired", calls=200)), 200)


@pytest.mark.cpus()
@pytest.mark.engines("kernel", "inline-user")
def test_the_default_events_are_exact_in_short_threads(stat, workload, engine):
    assert_defaults_exact(stat(engine, "--in work", workload("retired", threads=40, calls=2)), 80)


@pytest.mark.cpus("6.1+zen")
def test_the_default_events_are_exact_on_the_oldest_kernel(stat, workload, engine):
    assert_defaults_exact(stat(engine, "--in work", workload("retired", threads=4, calls=20)), 80)


@pytest.mark.cpus("zen")
def test_nested_probes_come_off(stat, workload, engine):
    """One call in ten takes page faults too, so that spans leave the fast path and come back."""
    program = workload("retired", nested=1, calls=600, faults=2)
    result = stat(engine, "--in outer --in work", program)
    for event in DEFAULTS:
        assert_exact(result.gate("outer"), event, 600, each=1050)
        assert_exact(result.gate("work"), event, 600)
    for gate in result.gates:
        assert gate.events["page-faults"].total == pytest.approx(120, abs=4)


@pytest.mark.cpus("zen")
@pytest.mark.engines("inline-user")
def test_the_whole_run_has_the_threads_of_a_target_that_is_killed(stat, workload, engine):
    program = workload("retired", threads=3, calls=10, killed=1)
    result = stat(engine, "--in work --by thread", program, status=137)
    whole = result.whole.events["cycles"]
    assert whole.coverage == 1 and 39000 <= whole.total <= whole.raw
    assert sum(part.events["cycles"].raw or 0 for part in result.whole.by) == whole.raw


@pytest.mark.cpus("zen")
@pytest.mark.engines("inline-user")
def test_a_thread_gives_its_counters_up_to_the_next_program(stat, workload, engine):
    program = workload("retired", calls=10)
    result = stat(engine, "--in work", program, ["then", *program])
    for event in DEFAULTS:
        assert_exact(result, event, 20)


@pytest.mark.cpus("zen")
@pytest.mark.engines("inline")
def test_a_first_span_takes_few_rdpmcs(machine, stat, workload, engine):
    def rdpmcs(threads):
        before = machine.rdpmcs()
        stat(engine, "--in work", workload("retired", threads=threads, calls=1))
        return machine.rdpmcs() - before

    # The first thread also calibrates, and repeats whichever readings were preempted.
    assert any(8 <= rdpmcs(1) <= 100 for _ in range(5))
    assert 8 * 40 <= rdpmcs(40) <= 25 * 40


@pytest.mark.cpus("kvm")
@pytest.mark.engines("inline-user")
@pytest.mark.parametrize(
    "costs, uses_rdpmc",
    [({"rdpmc_us": 500, "read_us": 0}, False), ({}, True), ({"user_rdpmc": False}, False)],
)
def test_counters_are_read_in_the_cheaper_way(machine, stat, workload, engine, costs, uses_rdpmc):
    machine.model("kvm", read_cost=25, **costs)
    result = stat(engine, "--in work", workload("retired", calls=100))
    for event in DEFAULTS:
        assert_exact(result, event, 100)
    assert (machine.rdpmcs() > 800) == uses_rdpmc


@pytest.mark.cpus("zen", "kvm")
def test_eight_events_on_five_counters(machine, stat, workload, engine, tmp_path):
    if machine.cpu == "kvm":
        machine.model("kvm", counters=5)
    flags = f"--in work --spans spans.json -e {','.join(EIGHT)}"
    result = stat(engine, flags, workload("retired", calls=1000))
    spans = list(map(json.loads, (tmp_path / "spans.json").read_text().splitlines()))
    for event in EIGHT:
        count = result.events[event]
        assert (count.per_span.min, count.per_span.max) == (1000, 1000)
        assert count.total == pytest.approx(1_000_000, rel=0.05)
        assert 0 < count.coverage < 1 and "shared" in count.reason
        assert {span["events"].get(event) for span in spans} == {1000, None}


@pytest.mark.cpus("zen")
def test_a_counter_that_loses_its_turn_during_a_sleep_gives_no_false_zero(stat, workload, engine):
    program = workload("retired", calls=150, nap_us=3000)
    result = stat(engine, f"--in work -e {','.join(EIGHT)}", program)
    counted = [result.events[event].get("per_span") for event in EIGHT]
    assert {(spans.min, spans.max) for spans in counted if spans} == {(1000, 1000)}


@pytest.mark.cpus("zen")
def test_cycles_and_instructions_take_their_turns_together(stat, workload, engine):
    flags = f"--in work -e cycles,{','.join(EIGHT[:5])},instructions"
    result = stat(engine, flags, workload("retired", calls=500))
    assert result.events["cycles"].coverage < 1
    for row in (result.gates[0], result.whole):
        assert row.metrics["IPC"].value == pytest.approx(1, rel=0.01)


@pytest.mark.cpus("hybrid")
def test_a_span_that_changes_cores_adds_up(stat, workload, engine):
    result = stat(engine, "--in work", workload("retired", calls=40, hop=1))
    for event in DEFAULTS:
        assert_exact(result, event, 40)


@pytest.mark.cpus("hybrid")
@pytest.mark.engines("inline-user")
@pytest.mark.parametrize("first_cpu", [0, 1])
@pytest.mark.parametrize("events", ["cycles,instructions", "cycles,cpu_atom/instructions/"])
def test_the_probes_cost_is_that_of_each_kind_of_core(
    machine, stat, workload, engine, events, first_cpu
):
    machine.model("hybrid", cpu1_factor=3, read_cost=25)
    program = workload("retired", calls=40, alternate=1)
    pinned = ["taskset", "-c", first_cpu, *program]
    result = stat(engine, ["--in", f"{program[0]}:work", "-e", events], pinned)
    assert_exact(result, "cycles", 40)
    if "cpu_atom" in events:
        count = result.events["cpu_atom/instructions/"]
        assert (count.total, count.per_span.max, count.get("reason")) == (20000, 1000, None)
    else:
        # The reading that finds the thread on another core may be put down to the last one.
        assert result.whole.events["cycles"].total == pytest.approx(40 * 1300, rel=0.04)


@pytest.mark.cpus("hybrid")
def test_each_kind_of_core_counts_its_own_part(stat, workload, engine):
    flags = "--in work -e cpu_core/cycles/,cpu_atom/cycles/,L1-dcache-load-misses"
    events = stat(engine, flags, workload("retired", calls=40, hop=1)).events
    for event in ("cpu_core/cycles/", "cpu_atom/cycles/", "L1-dcache-load-misses"):
        count = events[event]
        assert (count.total, count.coverage, count.per_span.max) == (20000, 1, 500)
    assert "cpu_atom" in events["L1-dcache-load-misses"].reason


@pytest.mark.cpus("hybrid")
@pytest.mark.engines("kernel")
def test_a_shared_part_is_scaled_over_its_own_cores_alone(stat, workload, engine):
    events = [f"cpu_atom/event={number}/" for number in range(1, 9)]
    program = " ".join(workload("retired", calls=200))
    both = ["sh", "-c", f"taskset -c 0 {program}; taskset -c 1 {program}"]
    result = stat(engine, ["--in", f"{program.split()[0]}:work", "-e", ",".join(events)], both)
    coverage = sum(result.whole.events[event].coverage for event in events)
    # Six counters for eight events. Time on the other core would make it seem more.
    assert coverage == pytest.approx(6, rel=0.05)


@pytest.mark.cpus("sapphire")
@pytest.mark.parametrize("events", ["{slots,topdown-retiring}", "topdown-retiring"])
def test_a_top_down_metric_is_each_spans_own(stat, workload, engine, events):
    program = workload("mixes", "r8000=600", "r8300=400", "second", "r8000=400", "r8200=1600")
    result = stat(engine, ["--in", "first", "--in", "second", "-e", events], program)
    for name, slots, retiring in (("first", 1000, 600), ("second", 2000, 400)):
        assert_exact(result.gate(name), "slots", 20, each=slots)
        assert_exact(result.gate(name), "topdown-retiring", 20, each=retiring)


@pytest.mark.cpus("skylake")
def test_load_latency_is_refused_as_a_counter(gateprof):
    assert "record --mem" in gateprof("stat -e mem-loads -- true").check(125).stderr


@pytest.mark.cpus("zen", "hybrid")
@pytest.mark.parametrize("events", ["cycles,instructions", ",".join([*EIGHT, "r9", "ra", "rb"])])
def test_a_threads_own_regions_are_exact(machine, workload, events):
    linking = f"-L{machine.build} -lgateprof -Wl,-rpath,{machine.build},--allow-shlib-undefined"
    run = machine.run(workload("self_retired", events, flags=linking)).check()
    gate = parse_json(run.stdout).gates[0]
    for event in events.split(","):
        count = gate.events[event]
        assert (count.per_span.min, count.per_span.max, count.total) == (1000, 1000, 1_000_000)
        assert (count.coverage == 1) == (event in DEFAULTS)
