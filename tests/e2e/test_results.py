"""Result files: writing, reading back, merging and showing them."""

import csv
import json
import os
import socket
from pathlib import Path

import pytest

from harness.program import Result, parse_json

STORED = Path(__file__).parent.parent / "formats" / "result-1.json"


def merged(gateprof, *paths):
    return Result(parse_json(gateprof("merge", list(paths)).check().stdout))


def test_a_stored_result_still_opens(gateprof):
    result = merged(gateprof, STORED, STORED)
    faults = result.events["page-faults"]
    assert (result.spans, faults.total, faults.per_span.p50) == (40, 200, 5)
    assert result.events["cycles"].total is None and result.events["cycles"].reason
    assert result.metrics["each"].value == 5
    assert sum(part.events["page-faults"].total for part in result.by) == 200


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text,
        lambda text: "\r\n\r\n" + text.replace("\n", "\r\n") + "\r\n",
        lambda text: json.dumps(json.loads(text) | {"later": [{}]}, separators=(",", ":")),
        lambda text: json.dumps(json.loads(text, parse_int=float), sort_keys=True),
    ],
    ids=["mark", "crlf", "unknown-key", "floats"],
)
def test_a_result_reads_the_same_however_it_was_saved(gateprof, tmp_path, respell):
    path = tmp_path / "my result.json"
    path.write_bytes(respell(STORED.read_text()).encode())
    assert merged(gateprof, path).events == merged(gateprof, STORED).events


@pytest.mark.parametrize(
    "text, cause",
    [
        ('{"schema": 2, "gates": 7}', "schema 2, newer"),
        ('{"schema": 1, "samples": 3, "events": []}', "not a result"),
        ('{"name": "left-pad"}', "not a gateprof result"),
        ("[1, 2]", "not a gateprof result"),
        ("hello\n", "not a gateprof result"),
        ("", "empty"),
        ("PERFILE2", "a recording"),
        ('{"a":' * 1000, "nesting"),
        (STORED.read_text().replace('"spans": 20', '"spans": "20"'), "'spans' is not a number"),
        (STORED.read_text() * 2, "more than one result"),
    ],
    ids=range(10),
)
def test_what_is_not_a_result_is_refused_by_name(gateprof, tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    (tmp_path / "out.json").write_text("kept")
    run = gateprof("merge -o out.json", STORED, "bad.json").check(125)
    assert "bad.json" in run.stderr and cause in run.stderr
    assert (tmp_path / "out.json").read_text() == "kept"


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_the_table_fits_and_names_stay_text(gateprof, tmp_path, locale):
    result = json.loads(STORED.read_text())
    result["gates"][0]["name"] = "\x1b[2Jnamespace::" + "é" * 200
    (tmp_path / "odd.json").write_text(json.dumps(result))
    table = gateprof("merge --table odd.json", env={"LC_ALL": locale}).check().stdout
    assert max(map(len, table.splitlines())) <= 80
    assert "\x1b" not in table and table.isascii() == (locale == "C")
    assert table.count("<not supported>") == 1


def test_a_thousand_gates_take_a_line_each(gateprof, tmp_path):
    result = json.loads(STORED.read_text())
    gate = result["gates"][0] | {"by": [], "top": []}
    result["gates"] = [gate | {"name": f"f{i}"} for i in range(1000)]
    (tmp_path / "many.json").write_text(json.dumps(result))
    table = gateprof("merge --table many.json").check().stdout
    assert "1000 gates" in table and " f999 " in table and len(table.splitlines()) < 2030


def test_csv_quotes_what_holds_the_separator(gateprof, tmp_path):
    result = json.loads(STORED.read_text())
    result["gates"][0]["name"] = 'map<int, "x">'
    (tmp_path / "odd.json").write_text(json.dumps(result))
    rows = list(csv.reader(gateprof("merge -x , odd.json").check().stdout.splitlines()))
    assert len({len(row) for row in rows}) == 1
    assert ["100", "page-faults", 'map<int, "x">', ""] in [[r[0], r[2], r[5], r[6]] for r in rows]


def test_output_goes_through_links_fifos_and_redirections(gateprof, machine, tmp_path):
    expected = gateprof("merge", STORED).check().stdout
    (tmp_path / "link").symlink_to("target")
    gateprof("merge -o link", STORED).check()
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target").read_text() == expected
    os.mkfifo(tmp_path / "fifo")
    reader = machine.start("cat", tmp_path / "fifo")
    gateprof("merge -o fifo", STORED).check()
    assert reader.wait().stdout == expected
    script = f"echo before; {gateprof.path} merge -o /dev/stdout {STORED}"
    assert machine.run(["sh", "-c", script]).check().stdout == "before\n" + expected
    assert "No space" in gateprof("merge -o /dev/full", STORED).check(125).stderr
    assert sorted(os.listdir(tmp_path)) == ["fifo", "link", "target"]


def test_output_names_expand(gateprof, tmp_path):
    run = gateprof.start("merge -o %h-%p-%r-%%.json", STORED, env={"SLURM_PROCID": 7})
    run.wait().check()
    assert os.listdir(tmp_path) == [f"{socket.gethostname()}-{run.pid}-7-%.json"]
    assert "no rank" in gateprof("merge -o %r.json", STORED).check(125).stderr


@pytest.mark.needs("root", "tool:mpirun")
def test_four_ranks_merge_to_the_exact_sum(gateprof, machine, workload, tmp_path):
    machine.run(
        "mpirun -n 4 --allow-run-as-root --oversubscribe",
        "--mca btl self --mca oob_tcp_if_include lo",
        gateprof.path,
        "stat --json -o rank%r.json -e page-faults --in step --",
        workload("steady", calls=50, faults=100),
        cwd=tmp_path,
    ).check()
    paths = [tmp_path / f"rank{rank}.json" for rank in range(4)]
    ranks = [Result(parse_json(path.read_text())) for path in paths]
    result = merged(gateprof, *paths)
    faults = result.events["page-faults"]
    assert (result.merged, result.spans) == (4, 200)
    assert (faults.per_span.min, faults.per_span.p50, faults.per_span.p90) == (100, 200, 400)
    assert faults.total == pytest.approx(50 * (100 + 200 + 300 + 400), abs=8)
    for event in ("page-faults", "duration_time"):
        assert result.events[event].total == sum(rank.events[event].total for rank in ranks)
    ranks.sort(key=lambda rank: -rank.events["duration_time"].total)
    assert [slow.rank for slow in result.slowest] == [rank.rank for rank in ranks]
    assert f"rank {ranks[0].rank} on " in gateprof("merge --table", paths).check().stdout
