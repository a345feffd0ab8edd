"""Sampling on the modelled CPUs: IBS, PEBS and precise levels."""

import pytest

CALLS, EACH = 100, 10007  # loads of near(), and as many of far()


def loads(workload, **parameters):
    return workload("loads", calls=CALLS, each=EACH, **parameters)


def assert_loads_are_told_apart(gateprof, recording):
    text = gateprof("report --mem -i", recording.path).check().stdout
    rows = [line.split() for line in text.splitlines() if "_data (loads)" in line]
    assert {(row[3], row[2], row[5]) for row in rows} == {
        ("near_data", "40", "L2"),
        ("far_data", "300", "RAM"),
    }


@pytest.mark.cpus("zen")
@pytest.mark.parametrize("unprivileged", [False, True])
def test_three_periods_share_the_ibs_unit(gateprof, record, workload, unprivileged):
    periods = {"a": 4000, "b": 6400, "c": 16000}
    events = ",".join(f"ibs_op/period={period},name={name}/" for name, period in periods.items())
    recording = record(None, f"-d -W -e {events}", loads(workload), unprivileged=unprivileged)
    samples = recording.samples()
    for name, period in periods.items():
        own = [sample for sample in samples if sample.event == name]
        assert len(own) == pytest.approx(2 * CALLS * EACH / period, rel=0.02)
        assert {sample.raw.fields.dc_miss_latency for sample in own} == {40, 300}
    assert_loads_are_told_apart(gateprof, recording)


@pytest.mark.cpus("zen")
def test_both_ibs_units_sample_at_once(record, workload):
    recording = record(None, "-c 16000 -e ibs_op//,ibs_fetch//", loads(workload))
    assert len(recording.samples("ibs_op//")) == pytest.approx(125, abs=2)
    assert {sample.raw.fields.latency for sample in recording.samples("ibs_fetch//")} == {7}


@pytest.mark.cpus("zen", "skylake", "sapphire", "hybrid")
def test_an_ordinary_user_records_loads(gateprof, record, workload):
    recording = record(None, "--mem -c 4000", loads(workload), unprivileged=True)
    assert len(recording.samples()) == pytest.approx(2 * CALLS * EACH / 4000, rel=0.02)
    assert "took turns" not in recording.run.stderr
    assert_loads_are_told_apart(gateprof, recording)


@pytest.mark.cpus("sapphire")
def test_loads_in_a_gate_are_sampled_and_not_counted_as_0(record, workload, engine):
    report = record(engine, "--mem -c 3104 --in far", loads(workload)).report()
    (event,) = (event for event in report.events if "ldlat" in event.name)
    assert event.samples == pytest.approx(CALLS * EACH / 3104, rel=0.05)
    assert event.get("counted") is None


@pytest.mark.cpus("zen")
def test_counting_takes_no_counter_from_the_samplers(record, workload, engine):
    flags = "-c 3104 --in far -e cycles,instructions,branches"
    recording = record(engine, flags, loads(workload))
    assert "took turns" not in recording.run.stderr
    for event in recording.report().events:
        assert event.samples == pytest.approx(CALLS * EACH / 3104, rel=0.05)


@pytest.mark.needs("tool:perf")
@pytest.mark.cpus("zen", "skylake", "kvm")
def test_the_most_precise_level_that_opens_is_taken(machine, record, workload):
    recording = record(None, "-c 16000 -e cycles:P", loads(workload), unprivileged=True)
    level = {"zen": 2, "skylake": 3, "kvm": None}[machine.cpu]
    assert len(recording.samples()) == pytest.approx(125, abs=2)
    assert ("cannot sample it precisely" in recording.run.stderr) == (level is None)
    assert (f"precise_ip: {level}" in recording.perf("evlist -v")) == (level is not None)


@pytest.mark.cpus("zen")
@pytest.mark.parametrize("stacks", ["-g", "--call-graph dwarf"])
def test_a_stack_is_unwound_from_where_the_thread_is(record, workload, stacks):
    """IBS names an instruction of leaf(), while the stack pointer is that of far()."""
    recording = record(None, f"{stacks} -c 16000 -e ibs_op//", loads(workload, skid=1))
    skidded = [sample for sample in recording.samples() if sample.symbol == "leaf"]
    assert len(skidded) > 50
    for sample in skidded:
        assert "far both main" in " ".join(sample.stack)


@pytest.mark.cpus("6.1+zen")
def test_an_old_kernels_ibs_is_for_whole_cpus(gateprof, record, workload):
    assert "add -a" in gateprof("record --mem -- true").check(125).stderr
    assert_loads_are_told_apart(gateprof, record(None, "-a --mem -c 4000", loads(workload)))
