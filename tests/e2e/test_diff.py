"""`diff`. Its statistics are in tests/unit/test_noise.c and bench/diff.py."""

import json
from pathlib import Path

import pytest

from harness.program import parse_json
from perf_file import PerfFile, gated_example

STORED = Path(__file__).parent.parent / "formats" / "result-1.json"


@pytest.fixture
def edited(tmp_path):
    def edit(change):
        result = json.loads(STORED.read_text())
        change(result)
        (tmp_path / "edited.json").write_text(json.dumps(result))
        return tmp_path / "edited.json"

    return edit


@pytest.mark.needs("root")
def test_one_more_fault_a_call_is_caught(gateprof, workload):
    for name, faults in ("old", 10), ("same", 10), ("new", 11):
        flags = f"stat --json -o {name}.json -e page-faults --in step --"
        gateprof(flags, workload("steady", calls=100, faults=faults)).check()
    gateprof("diff --fail-above page-faults=0% old.json same.json").check(0)
    gateprof("diff --fail-above page-faults=5% new.json old.json").check(0)
    gateprof("diff --fail-above page-faults=15% old.json new.json").check(0)
    run = gateprof("diff --json --fail-above page-faults=5% old.json new.json").check(1)
    (change,) = [change for change in parse_json(run.stdout).changes if change.failed]
    assert (change.gate, change.event, change.verdict) == ("step", "page-faults", "higher")
    assert change.interval[0] <= change.change <= change.interval[1]
    assert change.change == pytest.approx(0.1, abs=0.002)
    assert "page-faults" in run.stderr


@pytest.mark.parametrize(
    "limit",
    [
        "page-faults=5%",
        " Page-Faults = 5 % ",
        "step:page-faults=0",
        "spans=0%, task-clock=1%",
        "spans=0,page-faults=0",
    ],
)
def test_a_result_passes_against_itself(gateprof, limit):
    assert "passed" in gateprof("diff --fail-above", [limit, STORED, STORED]).check(0).stdout


@pytest.mark.parametrize(
    "limit, change",
    [
        ("page-faults=5%", lambda result: result["gates"].clear()),
        ("page-faults=5%", lambda result: result["gates"][0].update(name="renamed")),
        ("page-faults=5%", lambda result: result["gates"][0].update(spans=0)),
        ("page-faults=5%", lambda result: result["gates"][0]["events"].pop("page-faults")),
        ("cycles=5%", dict),
        ("page-fault=5%", dict),
        ("other:page-faults=5%", dict),
    ],
    ids=["gone", "renamed", "no-spans", "no-event", "not-counted", "typo", "no-such-gate"],
)
def test_having_nothing_to_check_fails(gateprof, edited, limit, change):
    assert "missing" in gateprof("diff --fail-above", limit, STORED, edited(change)).check(1).stdout


@pytest.mark.parametrize("limit", ["", "page-faults", "page-faults=5", "page-faults=-1%", "=5%"])
def test_a_malformed_limit_is_refused(gateprof, limit):
    assert "5%" in gateprof("diff --fail-above", [limit, STORED, STORED]).check(125).stderr


@pytest.mark.parametrize("form", ["", "--markdown", "--json"])
def test_different_machines_are_warned_of(gateprof, edited, form):
    other = edited(lambda result: result["machine"].update(cpu="Another CPU"))
    assert "machines differ" in gateprof("diff", form, STORED, other).check().stdout
    assert "machines differ" not in gateprof("diff", form, STORED, STORED).check().stdout


def test_names_do_not_become_markdown(gateprof, edited):
    name = "operator|<b>*\n@all std::thread::id http://host"
    odd = edited(lambda result: result["gates"][0].update(name=name))
    text = gateprof("diff --markdown", odd, odd).check().stdout
    assert "operator\\|&lt;b&gt;\\*" in text
    assert not [live for live in ("@all", ":thread:", "://") if live in text]
    table = [line.replace("\\|", "") for line in text.splitlines() if line.startswith("|")]
    assert {line.count("|") for line in table} == {7}


@pytest.mark.needs("root", "tool:perf")
def test_recordings_are_compared_by_symbol(gateprof, machine, workload, tmp_path):
    for name, rounds in ("old", 400_000), ("new", 1_600_000):
        record = f"perf record -q -N -e cpu-clock -c 250000 -o {name}.data --"
        machine.run(record, workload("steady", rounds=rounds), cwd=tmp_path).check()
    run = gateprof("diff --json --fail-above multiply=50% old.data new.data").check(1)
    (change,) = [change for change in parse_json(run.stdout).changes if change.failed]
    assert (change.symbol, change.verdict) == ("multiply", "higher") and change.change > 1
    gateprof("diff --fail-above cpu-clock=0% old.data old.data").check(0)
    assert "a recording" in gateprof("diff old.data", STORED).check(125).stderr


def test_a_chosen_gate_that_is_missing_fails_a_limit(gateprof, tmp_path):
    gateprof("diff --gate absent --fail-above page-faults=5%", STORED, STORED).check(1)
    assert "absent" in gateprof("diff --gate absent", STORED, STORED).check(125).stderr
    ungated = PerfFile()
    ungated.sample(event=ungated.event("cpu-clock"))
    (tmp_path / "old.data").write_bytes(gated_example().file())
    (tmp_path / "new.data").write_bytes(ungated.file())
    check = "diff --gate parse --fail-above cpu-clock=5% old.data"
    gateprof(check, "old.data").check(0)
    assert "no gate 'parse'" in gateprof(check, "new.data").check(1).stdout


@pytest.mark.parametrize("command", ["diff edited.json", "export --format html"])
def test_an_input_is_not_written_over(gateprof, edited, command):
    path = edited(dict)
    before = path.read_text()
    assert "would be lost" in gateprof(command, "-o edited.json", path).check(125).stderr
    assert path.read_text() == before


def test_merge_says_what_a_glob_may_have_counted_twice(gateprof, edited):
    path = edited(dict)
    assert not gateprof("merge", STORED, path).check().stderr
    assert "more than once" in gateprof("merge edited.json", path).check().stderr
    assert "the output" in gateprof("merge -o edited.json", STORED, path).check().stderr


def test_noise_wider_than_a_limit_is_told_for_each_gate(gateprof, edited):
    def add_a_vague_gate(result):
        faults = {"total": 4, "unit": "", "coverage": 1.0}
        result["gates"].append({"name": "vague", "spans": 1, "events": {"page-faults": faults}})

    path = edited(add_a_vague_gate)
    run = gateprof("diff --json --fail-above page-faults=5%", path, path).check()
    assert [text for text in parse_json(run.stdout).warnings if "in vague, noise is wider" in text]


@pytest.mark.parametrize("flags", ["", "--mean"])
def test_merge_notes_a_gate_that_only_some_results_have(gateprof, edited, flags):
    other = edited(lambda result: result["gates"][0].update(name="renamed"))
    gates = json.loads(gateprof("merge", flags, STORED, other).check().stdout)["gates"]
    noted = {gate["name"] for gate in gates if "only some" in str(gate.get("notes"))}
    assert noted == {"step", "renamed"}


def test_the_table_leaves_out_a_row_that_is_only_noise(gateprof, tmp_path):
    """The whole run may be switched out any number of times, so 1 against 2 says nothing."""
    for name, switches in ("old", 1), ("new", 2):
        result = json.loads(STORED.read_text())
        result["gates"].clear()
        events = result["whole"]["events"]
        events["context-switches"] = events["page-faults"] | {"total": switches, "raw": switches}
        (tmp_path / f"{name}.json").write_text(json.dumps(result))
    changes = parse_json(gateprof("diff --json old.json new.json").check().stdout).changes
    assert [c.interval[0] for c in changes if c.event == "context-switches"] == [-1]
    for form in "", "--markdown":
        table = gateprof(f"diff {form} old.json new.json").check().stdout
        assert "page-faults" in table and "context-switches" not in table
