"""Who can read a result, what a spreadsheet makes of it, and how large it may be."""

import csv
import json
import os
import re
import stat as modes
from pathlib import Path

import pytest

STORED = Path(__file__).parent.parent / "formats" / "result-1.json"
NOBODY = 65534


def mode_and_owner(path):
    return modes.S_IMODE(path.stat().st_mode), path.stat().st_uid


def plant(path):
    """Another user's file that anyone can read, as in a shared folder."""
    path.touch()
    path.chmod(0o666)
    os.chown(path, NOBODY, NOBODY)


@pytest.mark.needs("root")
@pytest.mark.parametrize("flags", ["--json", "--json -I 1000", ""])
def test_a_file_with_the_target_s_memory_is_made_anew(gateprof, workload, tmp_path, flags):
    result, spans = tmp_path / "result", tmp_path / "spans"
    for path in result, spans:
        plant(path)
    with result.open() as spy, spans.open() as other_spy:
        flags = f"stat {flags} -o result --spans spans --top 1 --in step --show arg0 --"
        gateprof(flags, workload("steady", calls=3)).check()
        assert spy.read() == other_spy.read() == ""
    for path in result, spans:
        assert mode_and_owner(path) == (0o600, 0) and "arg0" in path.read_text()


@pytest.mark.needs("root")
def test_what_is_made_of_such_a_file_is_private_too(gateprof, workload, tmp_path):
    flags = "stat --json -o r.json --spans s.jsonl --in step --show arg0 --by arg0 --"
    gateprof(flags, workload("steady", calls=3)).check()
    for command in (
        "merge r.json",
        "diff r.json r.json",
        "export -f html r.json",
        "export -f html r.json r.json",
        "export -f folded r.json",
        "export -f trace s.jsonl",
    ):
        plant(tmp_path / "made")
        gateprof(command, "-o made").check()
        assert mode_and_owner(tmp_path / "made") == (0o600, 0), command


@pytest.mark.needs("root")
def test_only_one_s_own_file_passes_its_mode_on(gateprof, machine, tmp_path):
    plant(tmp_path / "theirs")
    (tmp_path / "mine").touch()
    (tmp_path / "mine").chmod(0o660)
    for name in "theirs", "mine", "new":
        line = f'umask 027; "$0" stat -o {tmp_path / name} -- true'
        machine.run("sh -c", [line], gateprof.path).check()
    found = [mode_and_owner(tmp_path / name)[0] for name in ("theirs", "mine", "new")]
    assert found == [0o640, 0o660, 0o640]


@pytest.mark.parametrize(
    "name, cell",
    [
        ("=1+1", "'=1+1"),
        ("+x", "'+x"),
        ("-x", "'-x"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("\t=1", "\\x09=1"),
        ("a;=1", "a;'=1"),
        ("f<int, -1>", "f<int, -1>"),
    ],
)
def test_a_csv_cell_never_starts_a_formula(gateprof, tmp_path, name, cell):
    result = json.loads(STORED.read_text())
    result["gates"][0]["name"] = name
    result["metric_definitions"] = ["less=0-spans"]
    (tmp_path / "named.json").write_text(json.dumps(result))
    rows = list(csv.reader(gateprof("merge -x, named.json").check().stdout.splitlines()))
    assert rows[0][5] == cell
    assert [row[0] for row in rows if row[2] == "less"][0] == "-20"


def test_no_message_spells_out_a_line_break(gateprof, workload):
    stripped = workload.build("faults", flags="-s")
    runs = [
        gateprof("stat --in mallok --", stripped).check(125),
        gateprof("stat --in main --if", ["arg0 ==\n== 3"], "-- true").check(125),
        gateprof("stat -- sh -c", ["true\ntrue"]).check(),
    ]
    assert [run.stderr for run in runs if "x0a" in run.stderr] == []
    assert "did you mean malloc" in runs[0].stderr and "stripped" in runs[0].stderr


@pytest.mark.needs("tool:time")
@pytest.mark.engines("kernel", "inline")
def test_100_000_keys_take_under_200_mib(gateprof, machine, workload, tmp_path, engine):
    def peak_mib(*words):
        run = machine.run("/usr/bin/time -f %M", gateprof.path, *words, timeout=300).check()
        return int(run.stderr.split()[-1]) / 1024

    flags = f"stat --engine {engine} --json -o {tmp_path}/r.json --in work --by arg0 --"
    assert peak_mib(flags, workload("keys", keys=100_000)) < 200
    with (tmp_path / "r.json").open() as lines:
        rows = (re.match(r' *{"key": {"arg0": "(\w+)"}, "spans": 1,', line) for line in lines)
        assert sorted(int(row[1], 16) for row in rows if row) == list(range(100_000))
    (tmp_path / "r.json").unlink()


@pytest.mark.parametrize("key", ['"by": [{', "}]", 'a\\"b', " two  spaces "])
def test_a_part_reads_back_whatever_its_key_holds(gateprof, tmp_path, key):
    result = json.loads(STORED.read_text())
    result["gates"][0]["by"][0]["key"] = {"caller": key}
    (tmp_path / "r.json").write_text(json.dumps(result, indent=1))
    (gate,) = json.loads(gateprof("merge r.json").check().stdout)["gates"]
    assert {"caller": key} in [part["key"] for part in gate["by"]]
