"""Spans that follow a key from thread to thread."""

import json
import signal
from collections import Counter

import pytest
from harness.program import parse_json
from harness.servers import Nginx

KEYED = "--on enqueue --off job_done --key arg0 --off-key arg1"
WORK = "--work run_job --work reply --work-key arg2"
WAITS = ["sh", "-c", "echo attached; exec sleep 600"]


def spans_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_each_job_has_the_time_that_the_program_saw(stat, workload, engine):
    running = stat.start(engine, f"{KEYED} -e page-faults", workload("jobs", jobs=200, us=3000))
    gate = running.result()
    own = sorted(map(int, running.process.stdout.split()))
    duration = gate.events["duration_time"]
    assert (gate.spans, gate.unclosed, gate.overlapped, len(gate.gates)) == (200, 0, 0, 1)
    assert duration.per_span.p50 == pytest.approx(own[99], rel=0.02)
    assert duration.per_span.p99 == pytest.approx(own[197], rel=0.02)
    assert "--work" in gate.events["page-faults"].reason


def test_a_jobs_faults_are_exact_whichever_worker_takes_it(stat, workload, engine):
    gate = stat(engine, f"{KEYED} {WORK} --by arg1 -e page-faults", workload("jobs"))
    faults = {int(row.key["arg1"], 16): row.events["page-faults"].per_span for row in gate.by}
    assert {kind: (each.min, each.max) for kind, each in faults.items()} == {
        kind: (kind + 2, kind + 2) for kind in range(7)
    }
    assert (gate.spans, gate.events["page-faults"].total) == (70, 350)


@pytest.mark.needs("x86_64")
def test_the_faults_of_sending_records_are_not_the_programs(stat, workload):
    """The agent is the first to touch the pages that the records of 4,000 jobs fill."""
    program = workload("jobs", jobs=4000)
    keyed = stat("inline", f"{KEYED} {WORK} -e page-faults", program).whole
    plain = stat("inline", "--in enqueue --in run_job -e page-faults", program).whole
    assert abs(keyed.events["page-faults"].total - plain.events["page-faults"].total) < 60


def test_a_key_is_any_value_of_the_source(stat, workload, engine):
    flags = "--on enqueue --off job_done --key 'job->number' --work run_job --by kind"
    gate = stat(engine, f"{flags} -e page-faults", workload("jobs"))
    faults = {int(row.key["kind"]): row.events["page-faults"].total for row in gate.by}
    assert (gate.spans, faults) == (70, {kind: 10 * kind for kind in range(7)})


@pytest.mark.parametrize(
    "flags, spans, faults",
    [
        ("--if 'arg1 == 3'", 10, 50),
        ("--skip 6 --every 7", 10, 80),
        ("--every 7 --calls 4", 4, 8),
        ("--slower-than 1min", 0, 0),
        ("--not-in log_job", 70, 280),
        ("--work job_done --work-key arg1", 70, 350),
    ],
)
def test_gate_options_apply_to_keyed_spans(stat, workload, engine, flags, spans, faults):
    gate = stat(engine, f"{KEYED} {WORK} {flags} -e page-faults", workload("jobs"))
    assert (gate.spans, gate.rejected) == (spans, 70 - spans)
    assert gate.events["page-faults"].total == faults


@pytest.mark.parametrize(
    "flags, spans, samples",
    [
        ("--if 'arg1 == 3'", 10, 50),
        ("--skip 6 --every 7", 10, 80),
        ("--every 7 --calls 4", 4, 8),
        ("--slower-than 1min", 0, 0),
        ("--not-in log_job", 70, 280),
        ("--limit 33", None, 33),
    ],
)
@pytest.mark.engines("inline", "kernel")
def test_gate_options_apply_to_keyed_samples(record, workload, engine, flags, spans, samples):
    recording = record(engine, f"{KEYED} {WORK} {flags} -e page-faults -c 1", workload("jobs"))
    found = [span for sample in recording.samples() for span in sample.gates.items()]
    assert len(found) == samples and spans in (None, len(set(found)))


@pytest.mark.engines("inline", "kernel")
def test_a_key_can_be_a_string(stat, workload, engine):
    flags = "--on enqueue --off job_done --key 'str(job->name)' --work run_job --top 70"
    gate = stat(engine, f"{flags} -e page-faults", workload("jobs"))
    assert (gate.spans, gate.unclosed, gate.events["page-faults"].total) == (70, 0, 210)


@pytest.mark.engines("kernel")
@pytest.mark.parametrize(
    "flags",
    [
        "--on syscall:pipe2 --key 'flags & 0' --off job_done --off-key status --calls 1",
        "--on enqueue --key 'job->number' --off syscall:write --off-key '*(long *)buf' --calls 70",
    ],
)
def test_kernel_points_have_keys(stat, workload, engine, flags):
    gate = stat(engine, f"{flags} -e page-faults", workload("jobs"))
    assert (gate.spans, gate.overlapped) == (int(flags.split()[-1]), 0)


@pytest.mark.engines("inline", "kernel")
@pytest.mark.parametrize("by, rows", [("thread", 1), ("process", 1), ("'str(job->name)'", 70)])
def test_keyed_spans_are_split_by_where_they_opened(stat, workload, engine, by, rows):
    gate = stat(engine, f"{KEYED} --by {by} --name jobs -e duration_time", workload("jobs"))
    assert (gate.name, [row.spans for row in gate.by]) == ("jobs", [70 // rows] * rows)


@pytest.mark.engines("inline", "kernel")
def test_other_gates_keep_their_counts_beside_a_keyed_one(stat, workload, engine):
    result = stat(engine, f"{KEYED} --in run_job -e page-faults", workload("jobs"))
    assert [gate.spans for gate in result.gates] == [70, 71]


@pytest.mark.engines("inline", "kernel")
def test_a_budget_scales_keyed_spans_and_pairs_none_across_a_gap(stat, workload, engine):
    calls = {"inline": 60_000_000, "kernel": 2_000_000}[engine]
    flags = "--on enqueue --off finish --key request --budget 20% -e duration_time"
    gate = stat(engine, flags, workload("hot_values", calls=calls))
    assert "--budget" in gate.spans_reason and gate.spans > 0
    # Only records that were dropped can leave a key open, and those are counted.
    assert gate.missed or (gate.overlapped == 0 and gate.unclosed == 0)


def test_keys_that_open_twice_or_never_close_are_counted(stat, workload, engine, tmp_path):
    path = tmp_path / "spans.jsonl"
    gate = stat(engine, f"{KEYED} --spans {path}", workload("jobs", twice=4, lost=9))
    assert (gate.spans, gate.overlapped, gate.unclosed) == (70, 4, 9)
    assert "--key" in gate.events["duration_time"].reason
    assert len({span["show"]["arg0"] for span in spans_in(path)}) == 70


@pytest.mark.engines("inline")
def test_open_keys_have_a_limit(stat, workload, engine):
    # A run in which a stalled gateprof had records dropped is marked, and proves nothing.
    for _ in range(8):
        gate = stat(engine, f"{KEYED} -e task-clock", workload("jobs", jobs=0, lost=2**20 + 5))
        assert gate.unclosed + gate.missed == 2**20 + 5
        if "unseen" not in (gate.get("spans_reason") or ""):
            break
    assert (gate.unclosed, gate.missed) == (2**20, 5)
    assert "at most 1048576 keys" in str(gate.notes)


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--in run_job --key arg0", "--in has neither"),
        ("--on enqueue --off job_done --work run_job", "--work needs --key"),
        (f"{KEYED} --work-key arg0", "no --work before it"),
        (f"{KEYED} --key arg0,arg1", "one value"),
        (f"{KEYED} --work reply --work-key jbo", "--work-key jbo"),
        ("--on main%return --key ret --off main%return --work main", "as it starts"),
        (f"{KEYED} --scope process", "--scope"),
        (f"{KEYED} --work run_jab", "run_job"),
    ],
)
def test_mistakes_are_refused(gateprof, workload, flags, cause):
    run = gateprof("stat", flags, "--", workload("jobs"))
    assert cause in run.stderr and not run.stdout


@pytest.mark.needs(Nginx.NEED)
def test_nginx_has_a_span_for_each_line_of_its_log(stat, machine, tmp_path, engine):
    flags = "--on ngx_http_create_request%return --key ret --off ngx_http_free_request"
    with Nginx(machine, tmp_path, unprivileged=engine == "inline-user") as nginx:
        running = stat.start(engine, f"{flags} --off-key arg0 -p {nginx.pid}", WAITS)
        running.process.wait_for("attached")
        nginx.load(100)
        running.process.kill(signal.SIGTERM)
        gate = running.result(status=128 + signal.SIGTERM)
        assert (gate.spans, gate.unclosed, gate.overlapped) == (nginx.calls(), 0, 0)


def test_samples_inside_work_carry_the_keyed_span(record, workload, engine):
    recording = record(engine, f"{KEYED} {WORK} -e page-faults -c 1", workload("jobs"))
    places = Counter(span for sample in recording.samples() for span in sample.gates.items())
    assert places == {("enqueue .. job_done", n + 1): n % 7 + 2 for n in range(70)}


def test_why_gives_the_time_outside_work_to_the_queue(gateprof, workload, engine, tmp_path):
    command = workload("jobs", jobs=300, gap=1500, stall=40000)
    path = tmp_path / "why.json"
    flags = f"why --json -o {path} {KEYED} {WORK} --slower-than 30ms --"
    gateprof(flags, command, engine=engine).check()
    answer = parse_json(path.read_text())
    assert (answer.spans, answer.causes[0].state) == (300, "queued")
