"""-M on the modelled CPUs. Each test plants the raw events that a known mix would give."""

import json

import pytest

import mock_sysfs
from harness.program import Result, parse_json

CATEGORIES = ["retiring", "bad speculation", "frontend bound", "backend bound"]
# In percent. Intel keeps each share in 8 bits, and these are whole numbers of 255ths.
MIXES = {"first": [60, 0, 20, 20], "second": [20, 20, 20, 40]}
SLOTS = 2_448_000


def intel(retiring, speculation, frontend, backend):
    return {"r8000": retiring, "r8100": speculation, "r8200": frontend, "r8300": backend}


def hybrid(*mix):
    """The workload may run on either kind of core, and each has its own events."""
    return intel(*mix) | dict(zip(["rc2", "r73", "r71", "r74"], mix))


def skylake(retiring, speculation, frontend, backend):
    """Half of the bad speculation is recovery."""
    issued = retiring + speculation / 2
    return {"r3c": SLOTS / 4, "r2c2": retiring, "r10e": issued, "r10d": speculation / 8} | {
        "r19c": frontend
    }


def zen(retiring, speculation, frontend, backend, width=6):
    stalls = {"r1000001a0": frontend, "r100001ea0": backend}
    return {"r76": SLOTS / width, "rc1": retiring, "r7aa": retiring + speculation} | stalls


def words(events):
    return [f"{event}={count:.0f}" for event, count in events.items()]


def two_mixes(workload, counters):
    planted = {name: counters(*(SLOTS * n / 100 for n in mix)) for name, mix in MIXES.items()}
    first, second = words(planted["first"]), words(planted["second"])
    return workload("mixes", "first", *first, "second", *second, calls=10)


def figures(row):
    return {name: figure["value"] for name, figure in row.metrics.items()}


def assert_mixes(result):
    for name, mix in MIXES.items():
        found = figures(result.gate(name))
        assert [found[category] for category in CATEGORIES] == pytest.approx(mix, abs=0.5)
        shares = sum(found.get(category, 0) for category in [*CATEGORIES, "SMT contention"])
        assert shares == pytest.approx(100)


@pytest.mark.cpus("zen", "kvm", "sapphire", "hybrid")
def test_topdown_gives_each_function_its_own_mix(stat, machine, workload, engine):
    command = two_mixes(workload, {"sapphire": intel, "hybrid": hybrid}.get(machine.cpu, zen))
    assert_mixes(stat(engine, "-M topdown --in first --in second", command))


@pytest.mark.cpus("hybrid")
@pytest.mark.engines("auto")
@pytest.mark.parametrize("cpu", [0, 1])
def test_topdown_on_each_kind_of_core(stat, workload, engine, cpu):
    command = f"taskset -c {cpu}", two_mixes(workload, hybrid)
    assert_mixes(stat(engine, "-M topdown --in first --in second", *command))


@pytest.mark.cpus("hybrid")
@pytest.mark.engines("auto")
def test_a_hybrid_s_cache_rates_are_the_performance_cores(stat, workload, engine):
    command = workload("mixes", "first", "h1=10000", "r81d0=4000", "r8d1=400", calls=5)
    result = stat(engine, "-M cache --in first", "taskset -c 0", command)
    assert (figures(result)["L1D miss rate"], figures(result)["L1D MPKI"]) == (10, 40)
    assert any("performance cores only" in note for note in result.whole.notes)


@pytest.mark.cpus("skylake")
def test_topdown_on_skylake(stat, machine, workload, engine):
    machine.model("skylake", watchdog=False)
    command = two_mixes(workload, skylake)
    assert_mixes(stat(engine, "-M topdown --in first --in second", command))


@pytest.mark.cpus("zen")
@pytest.mark.engines("auto")
def test_zen_5_is_eight_wide_and_a_stored_result_keeps_its_formulas(
    gateprof, machine, workload, engine
):
    machine.model("zen", family=0x1A, model=0x02)
    command = two_mixes(workload, lambda *mix: zen(*mix, width=8))
    gateprof("stat --json -o r.json -M TopDown --in first --in second --", command).check()
    merged = Result(parse_json(gateprof("merge r.json r.json").check().stdout))
    assert_mixes(merged)
    assert merged.gate("first").metrics["retiring"].unit == "%"


RATES = {
    "zen": {
        "cache": ("r729=4000 rf864=400 r864=100 r4843=20", {"L1D miss rate": 10, "LLC MPKI": 2}),
        "tlb": ("r729=4000 rf045=40 rf85=10", {"dTLB miss rate": 1, "iTLB MPKI": 1}),
        "branch": ("h4=2000 h5=100", {"branch miss rate": 5, "branch MPKI": 10}),
    },
    "sapphire": {
        "cache": ("r81d0=4000 r8d1=400 r10d1=100 r20d1=20", {"L2 miss rate": 25, "LLC MPKI": 2}),
        "tlb": ("c3=4000 c10003=40 c10004=10", {"dTLB miss rate": 1, "iTLB MPKI": 1}),
    },
}


@pytest.mark.cpus(*RATES)
@pytest.mark.engines("auto")
def test_rates(stat, machine, workload, engine):
    for name, (events, expected) in RATES[machine.cpu].items():
        command = workload("mixes", "first", "h1=10000", *events.split(), calls=5)
        found = figures(stat(engine, f"-M {name} --in first", command))
        assert {figure: found[figure] for figure in expected} == pytest.approx(expected)


@pytest.mark.cpus("zen")
@pytest.mark.engines("auto")
def test_bandwidth_is_lines_over_the_gate_s_time(stat, workload, engine):
    gate = stat(engine, "-M memory --in first", workload("mixes", "first", "r4843=1000", calls=5))
    seconds = gate.events["duration_time"].total / 1e9
    assert figures(gate)["LLC miss bandwidth"] == pytest.approx(5 * 1000 * 64 / 1e6 / seconds)


@pytest.mark.cpus("zen")
@pytest.mark.engines("auto")
def test_sets_that_take_turns_are_marked(stat, workload, engine):
    events = words(zen(*(SLOTS * n / 100 for n in MIXES["first"]))) + ["h1=1000", "h4=200", "h5=10"]
    command = workload("mixes", "first", *events, calls=3000)
    gate = stat(engine, "-M topdown,branch -e instructions --in first", command)
    assert gate.metrics["retiring"].estimated and "instructions#2" not in gate.events
    assert gate.metrics["retiring"].value == pytest.approx(60, rel=0.25)


def with_cpuinfo(machine, tmp_path, lines, *command, env=None):
    (tmp_path / "cpuinfo").write_text("".join(f"{key}\t: {lines[key]}\n" for key in lines))
    script = f'mount --bind {tmp_path}/cpuinfo /proc/cpuinfo && exec "$@"'
    return machine.run("unshare -m sh -c", [script, "sh"], *command, env=env)


def figures_from(gateprof, tmp_path, formulas, counts):
    """What the formulas, each a name and an expression, make of a stored result's counts."""
    result = {
        "schema": 1,
        "metric_definitions": ["=".join(formula) for formula in formulas],
        "whole": {"events": {name: {"total": count} for name, count in counts.items()}},
        "gates": [],
    }
    (tmp_path / "r.json").write_text(json.dumps(result))
    return figures(parse_json(gateprof("merge r.json").check().stdout).whole)


@pytest.mark.parametrize("retiring, is_shown", [(62, True), (287, False)])
def test_shares_that_cannot_all_be_true_are_withheld(gateprof, tmp_path, retiring, is_shown):
    result = {
        "schema": 1,
        "metric_definitions": ["retiring=100 * r1 / r3", "frontend bound=100 * r2 / r3"],
        "metric_units": ["%", "%"],
        "whole": {"events": {"r1": {"total": retiring}, "r2": {"total": 40}, "r3": {"total": 100}}},
        "gates": [],
    }
    (tmp_path / "r.json").write_text(json.dumps(result))
    metrics = parse_json(gateprof("merge r.json").check().stdout).whole.metrics
    assert len(metrics) == 2
    for figure in metrics.values():
        assert (figure.get("value") is not None, "reason" in figure) == (is_shown, not is_shown)


@pytest.mark.needs("root", "msr", "tool:unshare")
def test_a_memory_controller_adds_the_socket_s_bandwidth(gateprof, machine, tmp_path):
    pmu = mock_sysfs.msr_uncore()[0]["uncore_imc_0"]
    pmu |= mock_sysfs.event("cas_count_write", "event=0x00", **mock_sysfs.MIB)
    controllers = {"uncore_imc_0": pmu, "uncore_imc_1": pmu}
    tree = mock_sysfs.build(tmp_path, "msr-uncore", extra=controllers)
    cpu = {"vendor_id": "GenuineIntel", "cpu family": 6, "model": 0x8F}
    command = gateprof.path, "list metrics"
    run = with_cpuinfo(machine, tmp_path, cpu, *command, env={"SYSFS_PATH": tree}).check()
    formulas = [line.split(" MB/s ") for line in run.stdout.splitlines() if "  socket " in line]
    counts = {"dram_read": 1000, "dram_write": 500, "duration_time": 2_000_000_000}
    expected = {"socket read bandwidth": 524.288, "socket write bandwidth": 262.144}
    assert figures_from(gateprof, tmp_path, formulas, counts) == pytest.approx(expected)


def neoverse(part, revision=3):
    return {"CPU implementer": "0x41", "CPU part": hex(part), "CPU revision": revision}


# For 1,000 cycles, 25 flushes and 4 of 5 operations retired, worked out from Arm's formulas.
@pytest.mark.needs("root", "tool:unshare")
@pytest.mark.parametrize(
    "cpu, frontend, backend, expected",
    [
        (neoverse(0xD49), 1000, 1500, [40, 20, 17.5, 22.5]),
        (neoverse(0xD49, revision=0), 2000, 1500, [40, 20, 17.5, 22.5]),
        (neoverse(0xD40), 1600, 2400, [40, 20, 10, 30]),
        (neoverse(0xD4F), 1600, 2400, [40, 20, 17.5, 22.5]),
        (neoverse(0xD8E), 1000, 1500, [40, 12.5, 17.5, 30]),
        (neoverse(0xD84), 2000, 3000, [40, 12.5, 17.5, 30]),
    ],
    ids=["N2", "early-N2", "V1", "V2", "N3", "V3"],
)
def test_neoverse_formulas(gateprof, machine, tmp_path, cpu, frontend, backend, expected):
    listing = with_cpuinfo(machine, tmp_path, cpu, gateprof.path, "list metrics").check().stdout
    formulas = [line.split(" % ") for line in listing.splitlines()[1:5]]
    counts = {"cycles": 1000, "op_retired": 400, "op_spec": 500, "br_mis_pred": 25}
    counts |= {"stall_frontend_flush": 25}
    counts |= {"stall_slot_frontend": frontend, "stall_slot_backend": backend}
    found = figures_from(gateprof, tmp_path, formulas, counts)
    assert [found[category] for category in CATEGORIES] == pytest.approx(expected)


@pytest.mark.needs("root", "tool:unshare")
@pytest.mark.parametrize(
    "cpu", [{"vendor_id": "AuthenticAMD", "cpu family": 25, "model": 1}, neoverse(0xD07)]
)
def test_a_cpu_without_a_formula_is_refused(gateprof, machine, tmp_path, cpu):
    run = with_cpuinfo(machine, tmp_path, cpu, gateprof.path, "stat -M topdown -- touch ran")
    assert "-M topdown: gateprof has no formula for it on this CPU" in run.check(125).stderr
    assert not (tmp_path / "ran").exists()


def test_a_misspelt_set_is_refused(gateprof):
    assert "topdown" in gateprof("stat -M cache,topdwn -- true").check(125).stderr
