"""Go programs: no harm from the probes, and spans that follow their goroutines."""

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
