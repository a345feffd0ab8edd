"""Groups across PMUs: on mock trees, on the msr PMU in disguise, and in the arm64 guest."""

import json

import pytest

import mock_sysfs
from harness.program import parse_json

READS = "uncore_imc_0/cas_count_read/"
TICKS = "uncore_imc_0/clockticks/"
MIB = 6.103515625e-5
needs_msr = pytest.mark.needs("msr", "root", "two-cpus")


def plan(gateprof, tmp_path, tree, events, flags="-a"):
    """{(event, PMU): (its CPUs, its leader)}"""
    env = {"SYSFS_PATH": mock_sysfs.build(tmp_path, tree)}
    run = gateprof("stat --dry-run --json", flags, ["-e", events], "-- true", env=env).check()
    return {
        (event.name, part.pmu): (part.cpus, part.get("leader"))
        for event in parse_json(run.stdout or run.stderr).events
        for part in event.parts
    }


def test_a_group_is_split_by_pmu_on_two_sockets(gateprof, tmp_path):
    read, write = "uncore_imc/cas_count_read/", "uncore_imc/cas_count_write/"
    events = f"{{cycles,{read},cs,{write},power/energy-pkg/}}"
    assert plan(gateprof, tmp_path, "intel", events) == {
        ("cycles", "cpu"): (list(range(36)), "cycles"),
        ("cs", "software"): (list(range(36)), "cycles"),
        (read, "uncore_imc_0"): ([0, 18], read),
        (read, "uncore_imc_1"): ([0, 18], read),
        (write, "uncore_imc_0"): ([0, 18], read),
        (write, "uncore_imc_1"): ([0, 18], read),
        ("power/energy-pkg/", "power"): ([0, 18], None),
    }


@pytest.mark.parametrize(
    "tree, event, flags, owners",
    [
        ("intel", READS, "-C 0-4", [0]),
        ("intel", READS, "-C 20", [18]),
        ("intel", READS, "-C 3,35", [0, 18]),
        ("amd", "amd_l3/event=4/", "-a", [0, 8, 16, 24]),
        ("amd", "amd_l3/event=4/", "-C 9-17", [8, 16]),
        ("amd", "amd_df/event=7/", "-C 31", [0]),
        ("amd", "power/energy-pkg/", "-a", [0]),
    ],
)
def test_an_uncore_event_is_opened_on_the_owners_of_the_cpus(
    gateprof, tmp_path, tree, event, flags, owners
):
    assert list(plan(gateprof, tmp_path, tree, event, flags).values()) == [(owners, None)]


@pytest.mark.parametrize(
    "tree, kinds",
    [
        ("hybrid", {"cpu_core": [2, 3], "cpu_atom": [4, 5]}),
        ("arm64", {"armv8_pmuv3_0": [2, 3], "armv8_pmuv3_1": [4, 5]}),
    ],
)
def test_each_kind_of_core_gets_the_group(gateprof, tmp_path, tree, kinds):
    assert plan(gateprof, tmp_path, tree, "{cycles,instructions}", "-C 2-5") == {
        (event, pmu): (cpus, "cycles")
        for event in ("cycles", "instructions")
        for pmu, cpus in kinds.items()
    }


@pytest.fixture
def disguised(tmp_path):
    """An environment whose memory controllers count the TSC."""
    return {"SYSFS_PATH": mock_sysfs.build(tmp_path, "msr-uncore")}


@needs_msr
def test_only_the_owner_has_a_value(stat, gateprof, disguised):
    flags = f"-C 0-1 -A -e '{{cpu-clock,msr/tsc/,{READS}}}'"
    whole = stat(None, flags, "sleep 0.3", env=disguised).whole
    owner, other = (row.events for row in whole.by)
    assert owner[READS].total == pytest.approx(owner["msr/tsc/"].total * MIB, rel=0.05)
    assert (owner[READS].unit, owner[READS].covers) == ("MiB", "socket")
    assert other[READS].total is None and "owns" in other[READS].reason
    assert other["cpu-clock"].total > 0
    assert whole.events[READS].total == owner[READS].total
    table = gateprof("stat", flags.replace("-A", "--per-core"), "-- true", env=disguised).check()
    assert "MiB" in table.stderr


@needs_msr
def test_a_socket_has_each_controller_once(stat, disguised):
    flags = f"-a --per-socket -e '{TICKS},uncore_imc/clockticks/'"
    flags += f" --metric n=uncore_imc/clockticks//{TICKS}"
    result = stat(None, flags, "sleep 0.3", env=disguised)
    events = result.whole.by[0].events
    assert events["uncore_imc/clockticks/"].total == pytest.approx(2 * events[TICKS].total, 0.01)
    assert events[TICKS].total == result.whole.events[TICKS].total


@needs_msr
def test_an_owner_outside_the_cpus_is_used_and_named(stat, disguised):
    result = stat(None, f"-C 1 -e cpu-clock,{READS}", "true", env=disguised)
    assert result.whole.events[READS].total > 0
    assert "counted on CPU 0" in json.dumps(result.whole)


@pytest.mark.needs("msr", "root")
@pytest.mark.parametrize(
    "flags", ["--per-thread", "--by process", "--by context", "--in hold --not-in usleep"]
)
def test_a_value_that_would_be_false_is_refused(gateprof, workload, disguised, flags):
    run = gateprof("stat", flags, "-e", READS, "--", workload("overlap"), env=disguised)
    assert "would be false" in run.check(125).stderr


def per_ns(events, name):
    return events[name].total / events["duration_time"].total


@pytest.mark.needs("msr", "root")
@pytest.mark.engines("kernel", "inline")
@pytest.mark.parametrize("threads", [1, 4])
def test_a_gate_gets_the_sockets_count_once(stat, workload, engine, disguised, threads):
    clock = stat(None, "-e msr/tsc/,task-clock", workload("timed", calls=5, us=20000)).whole.events
    rate = clock["msr/tsc/"].total / clock["task-clock"].total
    program = workload("overlap", threads=threads, ms=50, calls=4)
    result = stat(engine, f"--in hold -e '{{task-clock,{TICKS}}}'", program, env=disguised)
    ticks, duration = result.events[TICKS], result.events["duration_time"]
    assert result.spans == 4 * threads
    assert ticks.covers == "socket" and ticks.skew_ns > 0
    assert ticks.per_span.max == pytest.approx(duration.per_span.max * rate, rel=0.02)
    tolerance = 0.01 if threads == 1 else 0.2
    assert ticks.total == pytest.approx(duration.total / threads * rate, rel=tolerance)


GUEST_GROUP = "{cycles,uncore_test_0/ticks/,uncore_test/reads/}"


@pytest.mark.needs("uncore")
@pytest.mark.parametrize("flags", ["", "-a"])
def test_cycles_and_an_uncore_pmu_count_as_a_group(stat, workload, flags):
    """The guest's test PMUs count `ticks` at 100 a microsecond, and `reads` at 10."""
    program = workload("timed", calls=10, us=20000)
    events = stat(None, f"{flags} -e {GUEST_GROUP}", program).whole.events
    assert events["cycles"].total > 0
    assert per_ns(events, "uncore_test_0/ticks/") == pytest.approx(0.1, rel=0.01)
    assert per_ns(events, "uncore_test/reads/") == pytest.approx(2 * 0.01 * MIB, rel=0.01)


@pytest.mark.needs("uncore")
def test_cycles_and_an_uncore_pmu_are_gated_as_a_group(stat, workload):
    result = stat(None, f"--in work -e {GUEST_GROUP}", workload("timed", calls=10, us=3000))
    gate = result.gates[0]
    assert gate.spans == 10 and gate.events["cycles"].total > 0
    assert gate.events["uncore_test_0/ticks/"].covers == "socket"
    assert per_ns(gate.events, "uncore_test_0/ticks/") == pytest.approx(0.1, rel=0.01)
    assert per_ns(gate.events, "uncore_test/reads/") == pytest.approx(2 * 0.01 * MIB, rel=0.01)
    assert per_ns(result.whole.events, "uncore_test_0/ticks/") == pytest.approx(0.1, rel=0.01)


@needs_msr
def test_time_on_the_other_kind_of_core_is_not_scaled_up(stat, workload, tmp_path):
    """CPU 1 poses as the only atom core, with the TSC for its counter."""
    msr = {"type": (mock_sysfs.REAL / "msr/type").read_text().strip(), "events/tsc": "config=0"}
    kinds = {"cpu_core": {**msr, "cpus": "0"}, "cpu_atom": {**msr, "cpus": "1"}}
    env = {"SYSFS_PATH": mock_sysfs.build(tmp_path, "msr-uncore", extra=kinds)}
    program = " ".join(map(str, workload("timed", calls=2, us=20000)))
    script = f"taskset -c 0 {program}; taskset -c 1 {program}"
    flags = "-e cpu_core/tsc/,cpu_atom/tsc/,msr/tsc/"
    events = stat(None, flags, ["sh", "-c", script], env=env).whole.events
    core, atom = events["cpu_core/tsc/"], events["cpu_atom/tsc/"]
    assert min(core.coverage, atom.coverage) > 0.99
    assert core.total + atom.total == pytest.approx(events["msr/tsc/"].total, rel=0.05)
