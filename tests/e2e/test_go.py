"""Go programs: no harm from the probes, and spans that follow their goroutines."""

import json
import statistics
import subprocess
from pathlib import Path

import pytest

from harness.conda import conda_program
from harness.traces import code_of, has_agent

pytestmark = pytest.mark.needs("tool:go", "x86_64")
STRIPPED = "'-ldflags=-s -w'"
ROUNDS = 4
# The calls in each round of go_hazards: those that return, and those that never do.
HAZARDS = {
    "main.leaf": (4 * 401, 0),
    "main.climb": (4, 0),
    "main.spin": (1, 0),
    "main.survive": (1, 0),
    "main.fail": (0, 1),
    "main.load": (0, 1),
    "main.quit": (0, 1),
}


@pytest.fixture(params=["debian", "recent"])
def go(request):
    return "go" if request.param == "debian" else str(conda_program("go-nocgo", "go"))


def gates_on(names):
    return [word for name in names for word in ("--in", name)]


def check_hazards(stat, engine, program):
    result = stat(engine, ["-e", "task-clock", *gates_on(HAZARDS)], program, status=3)
    assert result.run.stdout == "right\n"
    assert {gate.name: (gate.spans, gate.unclosed) for gate in result.gates} == {
        name: (ROUNDS * returns, ROUNDS * never) for name, (returns, never) in HAZARDS.items()
    }
    return result


@pytest.mark.engines("kernel", "inline-user")
def test_the_runtime_is_not_upset(stat, engine, workload, go):
    check_hazards(stat, engine, workload("go_hazards", ROUNDS, cc=go))


@pytest.mark.parametrize(
    "flags",
    [
        STRIPPED,
        "-buildmode=pie",
        "-buildmode=pie '-ldflags=-s -w -linkmode=external'",
        "'-ldflags=-s -w -linkmode=external -extldflags=-static'",
        "'-gcflags=-N -l'",
    ],
)
def test_auto_takes_the_inline_engine_however_it_was_built(stat, workload, flags):
    result = check_hazards(stat, "auto", workload("go_hazards", ROUNDS, flags=flags))
    assert result.engine == "inline"


def test_every_function_may_have_a_gate(stat, workload, go):
    program = workload("go_hazards", 1, cc=go)
    result = stat("inline", f"-e task-clock --in {Path(program[0]).name}:*", program, status=3)
    assert result.run.stdout == "right\n"
    assert result.gate("runtime.mallocgc").spans > 0


def test_gofmt_writes_the_same(machine, stat):
    root = Path(subprocess.check_output(["go", "env", "GOROOT"], text=True).strip())
    command = [str(root / "bin/gofmt"), str(root / "src/net/url/url.go")]
    result = stat("inline", "-e task-clock --in go/* --in runtime.mallocgc", command)
    assert result.run.stdout == machine.run(command).check().stdout
    assert result.gate("go/parser.ParseFile").spans == 1


@pytest.mark.parametrize("flags", ["", "'-ldflags=-linkmode=external -extldflags=-static'"])
def test_c_and_go_call_each_other(stat, engine, workload, flags):
    gates = gates_on(["main.outer", "c_work", "main.nap"])
    result = stat(engine, gates, workload("go_cgo", flags=flags), status=3)
    assert result.run.stdout == "sum 490\n"
    assert [(gate.spans, gate.unclosed) for gate in result.gates] == [(20, 0), (20, 0), (30, 0)]


@pytest.mark.engines("inline-user")
def test_attaching_and_leaving_does_no_harm(machine, stat, engine, workload, go, request, tmp_path):
    program = workload("go_hazards", cc=go)
    target = machine.start(program, tmp_path / "stop", unprivileged=True).wait_for("ready")
    code = code_of(target.pid)
    spans = 0
    for _ in range(request.config.getoption("rounds") // 16):
        flags = f"-e task-clock --in main.* -p {target.pid}"
        spans += stat(engine, flags, "sleep 0.02").gate("main.mix").spans
        assert target.poll() is None, target.stderr
    assert spans > 0
    assert not has_agent(target.pid) and code_of(target.pid, like=code) == code
    (tmp_path / "stop").touch()
    assert target.wait().check(3).stdout == "ready\nright\n"


@pytest.mark.engines("kernel", "inline-user")
def test_each_of_a_crowd_has_its_own_span(stat, engine, workload, go, tmp_path):
    # Each engine takes the long run with one version of Go.
    count = 10000 if (engine == "kernel") == (go == "go") else 1000
    path = tmp_path / "spans"
    flags = "-e task-clock,page-faults --in main.serve --show number --in main.touch"
    program = workload("go_crowd", count, cc=go)
    result = stat(engine, f"{flags} --spans {path}", program, env={"GODEBUG": "asyncpreemptoff=1"})
    for gate in result.gates:
        assert (gate.spans, gate.unclosed, gate.missed) == (count, 0, 0)
        assert not gate.events["duration_time"].get("reason")
    assert result.gate("main.touch").events["page-faults"].per_span.p50 == 2

    calls = [list(map(int, line.split())) for line in result.run.stdout.splitlines()]
    spans = [json.loads(line) for line in path.read_text().splitlines()]
    pairs = [(calls[int(s["show"]["number"])], s["events"]) for s in spans if "serve" in s["gate"]]
    # A stall inside a probe is in no span, and one by a hypervisor is on no thread's CPU clock.
    beyond = [
        max(inside - events["duration_time"], events["duration_time"] - outside)
        for (_, inside, outside, _), events in pairs
    ]
    assert statistics.median(beyond) < 50_000
    error = result.gate("main.serve").events["task-clock"].uncertainty / count
    off = [(abs(events["task-clock"] - call[3]) - error) / call[3] for call, events in pairs]
    assert statistics.median(off) < 0.03


def test_a_server_is_split_by_its_requests(stat, engine, workload):
    flags = "-e task-clock --in main.handle --by str(request->URL->Path)"
    gate = stat(engine, flags, workload("go_server"))
    rows = {row.key["str(request->URL->Path)"]: row for row in gate.by}
    assert {path: (row.spans, row.unclosed) for path, row in rows.items()} == {
        "/fast": (160, 0),
        "/slow": (40, 0),
    }
    assert rows["/slow"].events["duration_time"].per_span.p50 >= 1_900_000


def test_a_server_works_with_gates_all_over_it(stat, workload):
    result = stat("inline", "-e task-clock --in net* --in runtime.*", workload("go_server"))
    assert result.run.stdout == "200 right\n"
    assert result.gate("net/http.(*response).finishRequest").spans == 200


def test_assembly_may_use_any_register(stat, engine, workload):
    gate = stat(engine, "--in crypto/sha256.block", workload("go_inlined"))
    assert (gate.spans, gate.unclosed) == (10, 0)


def test_an_inlined_copy_goes_on_after_its_stack_has_moved(stat, engine, workload):
    gate = stat(engine, "--in main.inlined", workload("go_inlined"))
    assert (gate.spans, gate.unclosed) == (10, 0)


def test_a_guard_goes_along_with_its_goroutine(stat, engine, workload):
    gates = gates_on(["main.order > main.descend", "main.order > main.price"])
    result = stat(engine, gates, workload("goroutines"), status=3)
    assert [(gate.spans, gate.unclosed) for gate in result.gates] == [(200, 0), (0, 0)]


def test_measuring_only_some_threads_is_marked(stat, engine, workload):
    # The runtime starts on the program's first thread.
    gate = stat(engine, "--no-inherit --in runtime.schedinit", workload("go_inlined"))
    assert gate.spans == 1 and "--no-inherit" in gate.events["duration_time"].reason
