"""Spans that follow a key from thread to thread, and the marks on calls that leave their thread."""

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


def test_keys_that_open_twice_or_never_close_are_counted(stat, workload, engine, tmp_path):
    path = tmp_path / "spans.jsonl"
    gate = stat(engine, f"{KEYED} --spans {path}", workload("jobs", twice=4, lost=9))
    assert (gate.spans, gate.overlapped, gate.unclosed) == (70, 4, 9)
    assert "--key" in gate.events["duration_time"].reason
    assert len({span["show"]["arg0"] for span in spans_in(path)}) == 70


@pytest.mark.engines("inline")
def test_open_keys_have_a_limit(stat, workload, engine):
    gate = stat(engine, f"{KEYED} -e task-clock", workload("jobs", jobs=0, lost=2**20 + 5))
    # On a busy machine, records that gateprof had no time to read are missed too.
    assert gate.unclosed + gate.missed == 2**20 + 5 and gate.missed >= 5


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


def is_marked(gate, words, event="duration_time"):
    return words in (gate.events[event].get("reason") or "")


@pytest.mark.engines("inline")
@pytest.mark.parametrize(
    "name, flags, creator, plain",
    [
        ("generator", "-std=c++20", "produce", "plain"),
        pytest.param(
            "futures", "", "futures::fetch", "futures::plain", marks=pytest.mark.needs("tool:rustc")
        ),
    ],
)
def test_the_creator_of_a_coroutine_is_marked(stat, workload, engine, name, flags, creator, plain):
    result = stat(engine, f"--in {creator} --in {plain}", workload(name, flags=flags))
    assert result.gate(creator).spans == 5 and is_marked(result.gate(creator), "not its body")
    assert not is_marked(result.gate(plain), "coroutine")
