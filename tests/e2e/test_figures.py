"""Derived figures, percentiles and uncertainty, from a run to a merge and a diff."""

import json
from pathlib import Path

import pytest

from harness.program import Result, parse_json

STORED = Path(__file__).parent.parent / "formats" / "result-1.json"


@pytest.fixture
def made(tmp_path):
    """Writes a result whose one gate has 100 spans and these values."""

    def make(name, **events):
        result = json.loads(STORED.read_text())
        result["gates"] = [{"name": "work", "spans": 100, "events": events}]
        result["metric_definitions"] = []
        (tmp_path / name).write_text(json.dumps(result))
        return name

    return make


def merged(gateprof, *words):
    return Result(parse_json(gateprof("merge", list(words)).check().stdout))


@pytest.mark.parametrize("clock", ["task-clock:u", "cpu-clock", "software/config=1,name=busy/"])
def test_off_cpu_time_finds_its_clock_under_any_name(gateprof, tmp_path, clock):
    flags = f"stat --json -o r.json -e {clock} --in libc:clock_nanosleep -- sleep 0.05"
    gateprof(flags).check()
    for result in Result(parse_json((tmp_path / "r.json").read_text())), merged(gateprof, "r.json"):
        assert result.metrics["off-CPU time"].value > 40e6
        assert "CPUs utilized" in result.whole.metrics


def test_a_name_does_not_make_an_event_a_clock(gateprof):
    gateprof("stat --json -o r.json -e page-faults/name=task-clock/ -- true").check()
    assert "metrics" not in merged(gateprof, "r.json").whole


@pytest.mark.parametrize(
    "instructions, cycles, paired",
    [
        ("instructions:u", "cpu-cycles:pu", True),
        ("cpu/instructions/", "cycles#2", True),
        ("armv8_pmuv3_0/inst_retired/u", "armv8_pmuv3_0/cpu_cycles/u", True),
        ("cpu_atom/instructions/", "cpu_atom/cycles/", True),
        ("instructions:u", "cycles", False),
        ("cpu_atom/instructions/", "cycles", False),
        ("instructions", "cpu/cycles,cmask=2/", False),
        ("instructions", "uncore_x/cycles/", False),
    ],
)
def test_a_stored_result_has_its_ipc_where_both_count_the_same_code(
    gateprof, made, instructions, cycles, paired
):
    path = made("r.json", **{instructions: {"total": 300}, cycles: {"total": 200}})
    figures = merged(gateprof, path).gate("work").get("metrics", {})
    assert {name: figures[name]["value"] for name in figures} == ({"IPC": 1.5} if paired else {})


@pytest.mark.cpus("skylake")
@pytest.mark.engines("auto")
def test_raw_encodings_give_an_ipc(stat, workload, engine):
    command = workload("mixes", "first", "rc0=300", "r3c=200", calls=5)
    gate = stat(engine, "--in first -e r00c0:u,cpu/event=0x3c,name=spin/u", command)
    assert (gate.metrics["IPC"].value, gate.events["spin"]["is"]) == (1.5, "cycles:u")


def test_p999_is_shown_from_a_thousand_spans(gateprof, made):
    def faults(*buckets):
        histogram = {"min": 1, "max": 9, "buckets": [[v, n, v * n] for v, n in buckets]}
        return {"page-faults": {"total": sum(v * n for v, n in buckets), "histogram": histogram}}

    many = made("many.json", **faults((1, 997), (7, 2), (9, 1)))
    few = made("few.json", **faults((1, 996), (7, 2), (9, 1)))
    spans = merged(gateprof, many).events["page-faults"].per_span
    assert (spans.p99, spans.p999, spans.max) == (1, 7, 9)
    assert "p999" in gateprof("merge --table", many).check().stdout
    assert "p999" not in gateprof("merge --table", few).check().stdout


def clock(total, uncertainty):
    return {"task-clock": {"total": total, "uncertainty": uncertainty, "unit": "ns"}}


def test_the_mark_follows_the_uncertainty_of_the_sum(gateprof, made):
    rough, fine = made("rough.json", **clock(1000, 101)), made("fine.json", **clock(1000, 20))
    for words, total, uncertainty, marked in [
        ([rough], 1000, 101, True),
        ([rough, rough], 2000, 202, True),
        ([rough, fine], 2000, 121, False),
        ([fine, rough], 2000, 121, False),
        (["--mean", rough, rough, rough], 1000, 101, True),
    ]:
        value = merged(gateprof, *words).events["task-clock"]
        found = value.total, value.uncertainty, "estimated" in value
        assert found == (total, uncertainty, marked)
    assert "~1.00us  10.1%" in gateprof("merge --table", rough).check().stdout


@pytest.mark.parametrize("uncertainty, status", [(0, 1), (50_000, 1), (110_000, 0)])
def test_diff_fails_only_a_rise_beyond_both_uncertainties(gateprof, made, uncertainty, status):
    old = made("old.json", **clock(100_000, uncertainty))
    new = made("new.json", **clock(300_000, uncertainty))
    gateprof("diff --fail-above task-clock=10%", old, new).check(status)
