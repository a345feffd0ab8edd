"""`export`, read back by the programs that it is for."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness.program import parse_json

STORED = Path(__file__).parent.parent / "formats" / "result-1.json"
AWKWARD = "</script><b>&"
ESCAPE = "\ue00c"


@pytest.fixture
def record(gateprof, workload, tmp_path):
    def run(name="perf.data", flags="--in step --in main", rounds=400_000):
        command = workload("steady", calls=50, rounds=rounds, awkward=400_000)
        gateprof(f"record -g -e cpu-clock -c 250000 -o {name}", flags, "--", command).check()
        return parse_json(gateprof("report --json -i", name).check().stdout).events[0]

    return run


def pprof(machine, flags, path):
    return machine.run("go tool pprof -symbolize=none", flags, path).check().stdout


@pytest.mark.needs("root", "tool:go")
def test_pprof_shows_our_totals_and_labels(gateprof, machine, record, tmp_path):
    event = record()
    gateprof("export --format pprof -o cpu.pb.gz").check()
    path = tmp_path / "cpu.pb.gz"
    top = pprof(machine, "-top -unit=ns", path)
    (multiply,) = [row for row in event.rows if row.symbol == "multiply"]
    assert f"of {event.period}ns total" in top and AWKWARD in top
    assert re.search(rf"^ *{multiply.period}ns .* multiply$", top, re.M)
    assert f"of {event.samples} total" in pprof(machine, "-top -sample_index=samples", path)
    assert re.search(r"context:.*task.*gate:.*step", pprof(machine, "-tags", path), re.S)
    inside = pprof(machine, "-top -tagfocus=gate=step", path)
    assert "multiply" in inside and AWKWARD not in inside


@pytest.mark.needs("tool:go")
def test_pprof_of_a_result_has_its_counts(gateprof, machine, tmp_path):
    gateprof("export -o stat.pb.gz", STORED).check()
    for column, total in ("page-faults", 100), ("spans", 20):
        top = pprof(machine, f"-top -sample_index={column}", tmp_path / "stat.pb.gz")
        assert f"of {total} total" in top


@pytest.mark.needs("root")
def test_folded_stacks_add_up(gateprof, record):
    def weights(flags):
        lines = gateprof("export --format folded", flags).check().stdout.splitlines()
        return {stack: int(n) for stack, n in (line.rsplit(" ", 1) for line in lines)}

    event = record()
    assert sum(weights("").values()) == event.samples
    assert sum(weights("--periods").values()) == event.period
    assert any(stack.endswith(f"main;{AWKWARD};multiply") for stack in weights(""))
    assert all(";step" in stack for stack in weights("--gate step"))


@pytest.mark.needs("root")
def test_a_differential_flame_graph_reddens_what_grew(gateprof, record):
    record("old.data", "", rounds=100_000)
    record("new.data", "", rounds=1_000_000)
    svg = ElementTree.fromstring(gateprof("export -f flamegraph old.data new.data").check().stdout)
    frames = [(frame[2].text, frame[1].get("fill")) for frame in svg.find("{*}svg")]
    assert frames[[name for name, _ in frames].index("step") + 1] == ("multiply", "hsl(2,90%,66%)")


@pytest.mark.needs("root", "tool:chromedriver")
def test_chromium_zooms_and_searches_the_flame_graph(gateprof, record, browser, tmp_path):
    record()
    gateprof("export -o flame.svg").check()
    browser.open(tmp_path / "flame.svg")
    frame = browser.evaluate(
        "[...document.querySelectorAll('.frame text')]"
        ".find(text => text.textContent === arguments[0]).previousSibling",
        AWKWARD,
    )
    width = "arguments[0].getBoundingClientRect().width"
    before = browser.evaluate(width, frame)
    browser.click(frame)
    assert browser.evaluate(width, frame) > max(1.2 * before, 1100)
    assert "step" not in browser.texts(".frame text")
    browser.press(ESCAPE)
    assert browser.evaluate(width, frame) == pytest.approx(before, abs=1)
    browser.press("/<b>")
    assert browser.texts(".match text") == [AWKWARD]
    assert re.fullmatch(r"Matched [1-9][\d.]+%", browser.texts("#matched")[0])
    assert browser.evaluate("document.querySelectorAll('b, script').length") == 1
    assert browser.errors() == []


@pytest.mark.needs("tool:chromedriver")
def test_chromium_zooms_and_searches_the_pages(gateprof, browser, tmp_path):
    result = json.loads(STORED.read_text())
    result["gates"][0]["by"] = []
    result["gates"].append(result["gates"][0] | {"name": AWKWARD})
    result["command"].append(AWKWARD)
    (tmp_path / "odd.json").write_text(json.dumps(result))
    for inputs in "odd.json", "odd.json odd.json":
        gateprof("export --format html -o page.html", inputs).check()
        browser.open(tmp_path / "page.html")
        assert browser.texts("h2") == ["step", AWKWARD, "whole run"]
        bins = browser.texts("figure:first-child .bin")
        browser.click(browser.evaluate("document.querySelector('.bin')"))
        assert browser.texts("figure:first-child .bin") != bins
        browser.click(browser.evaluate("document.querySelector('.reset')"))
        assert browser.texts("figure:first-child .bin") == bins
        browser.press("/<b>")
        assert browser.texts("h2") == [AWKWARD]
        assert browser.evaluate("document.querySelectorAll('b, script, [src], [href]').length") == 1
        assert browser.errors() == []


@pytest.mark.needs("root")
@pytest.mark.parametrize("source", ["record -e cpu-clock -c 100000 -o spans", "stat --spans spans"])
def test_a_trace_has_every_span_inside_its_caller(gateprof, workload, source):
    command = workload("steady", calls=30, rounds=2_000_000)
    gateprof(source, "--in step --in multiply --", command).check()
    events = parse_json(gateprof("export --format trace spans").check().stdout).traceEvents
    steps, inner = ([e for e in events if e.name == name] for name in ("step", "multiply"))
    assert len(steps) == len(inner) == 30
    for step, call in zip(steps, inner):
        assert step.ph == call.ph == "X" and step.tid == call.tid
        assert step.ts <= call.ts and call.ts + call.dur <= step.ts + step.dur + 0.001


@pytest.mark.needs("root")
def test_a_trace_says_that_unsampled_spans_are_left_out(gateprof, workload):
    command = workload("steady", calls=20_000, rounds=2000)
    gateprof("record -e cpu-clock -c 1000000 --in step --", command).check()
    assert "of its 20000 spans" in gateprof("export -o trace.json").check().stderr


def test_spans_that_cross_get_a_track_of_their_own(gateprof):
    lines = [
        {"gate": gate, "span": 1, "pid": 1, "tid": 1, "time": at, "events": {"duration_time": 100}}
        for gate, at in (("a", 1000), ("b", 1050))
    ]
    run = gateprof("export -f trace -", stdin="\r\n".join(map(json.dumps, lines)) + '\n{"ga')
    events = parse_json(run.check().stdout).traceEvents
    marks = [(event.name, event.ph, event.ts) for event in events]
    assert marks == [("a", "X", 1), ("b", "b", 1.05), ("b", "e", 1.15)]
    assert "cut short" in run.stderr


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--format png", "flamegraph"),
        ("--format trace --gate other", "no spans of that gate"),
        ("--format folded -e cycles", "it has duration_time"),
        ("--format html --gate other", "no gate 'other'"),
        (f"--format pprof {STORED}", "cannot show a difference"),
    ],
    ids=range(5),
)
def test_what_cannot_be_exported_is_refused(gateprof, tmp_path, flags, cause):
    assert cause in gateprof("export -o out", flags, STORED).check(125).stderr
    assert not list(tmp_path.iterdir())
