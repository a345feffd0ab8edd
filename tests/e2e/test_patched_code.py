"""Programs that look at their own return addresses, faults and code, while that is patched."""

import signal

import pytest

from harness.machine import wait_until

pytestmark = [pytest.mark.needs("x86_64")]


@pytest.fixture(params=["root", "user"])
def unharmed(request, machine, stat):
    """Runs a program bare and under --engine auto, compares the two, and gives the result."""
    unprivileged = request.param == "user"

    def run(options, program, status=0, **more):
        bare = machine.run(program, unprivileged=unprivileged, **more).check(status)
        result = stat("auto", options, program, status=status, unprivileged=unprivileged, **more)
        assert result.run.stdout == bare.stdout
        assert result.engine == "inline"
        return result

    return run


def counts(gate):
    return gate.spans, gate.unclosed, gate.missed


@pytest.mark.parametrize("flags", ["", "-no-pie -static-libgcc -static-libstdc++"])
def test_a_tail_call_keeps_its_return_address(unharmed, workload, flags):
    result = unharmed("--in relay --in look_up", workload("tail_calls", flags=f"-rdynamic {flags}"))
    assert [counts(gate) for gate in result.gates] == [(7, 5, 0), (1, 0, 0)]


def test_a_caller_is_patched_while_other_threads_run_it(unharmed, workload):
    gate = unharmed("--in relay", workload("tail_calls", flags="-rdynamic", threads=1))
    assert counts(gate) == (7 + 4 * 1000 * 50, 5, 0)


def test_a_return_to_generated_code_is_missed_and_marked(unharmed, workload):
    gate = unharmed("--in relay", workload("tail_calls", flags="-rdynamic", generated=3))
    assert counts(gate) == (7, 5, 3)
    assert "not seen to end" in gate.events["duration_time"].reason


@pytest.mark.guests()
@pytest.mark.engines("kernel")
@pytest.mark.parametrize("calls", [1, 3])
def test_a_return_that_cannot_be_probed_marks_only_its_gate(stat, workload, engine, calls):
    command = workload("tail_calls", flags="-rdynamic", generated=calls)
    flags = "--in relay --in 'relay > depth' --in look_up --in depth -e page-faults"
    gates = stat(engine, flags, command).gates
    assert ["spans_reason" in gate for gate in gates] == [True, True, False, False]
    assert [counts(gate) for gate in gates[2:]] == [(1, 0, 0)] * 2


def test_a_span_that_ends_at_its_callers_return_keeps_its_caller(unharmed, workload):
    gate = unharmed("--in packed --in packed_caller --by caller", workload("awkward")).gates[0]
    assert counts(gate) == (10, 0, 0)
    assert ["packed_caller" in str(row.key) for row in gate.by] == [True]


def test_spans_that_end_at_one_return_all_close(unharmed, workload):
    """With only the time to count, all calls but the first take the agent's short path."""
    gates = "--in packed --in packed_caller --in packed_outermost -e duration_time"
    assert [counts(gate) for gate in unharmed(gates, workload("awkward")).gates] == [(10, 0, 0)] * 3


def test_an_argument_that_names_a_program_does_not_choose_the_engine(unharmed, workload):
    """The other program has functions of the same names, and none of them can be patched."""
    other = workload.build("puppet", flags="-DUNPATCHABLE -fcf-protection=none")
    program = workload("puppet", "a:0", "faults:7", "ret:0", other)
    result = unharmed("--in a -e page-faults", program)
    assert (result.spans, result.events["page-faults"].total) == (1, 7)


def test_one_unpatchable_function_leaves_the_others_inline(unharmed, workload):
    result = unharmed("--in twice --in too_short", workload("awkward"))
    assert [counts(gate) for gate in result.gates] == [(20, 0, 0), (10, 0, 0)]
    assert result.gate("twice").events["page-faults"].total == 0


def test_one_unpatchable_match_of_a_glob_leaves_the_others_inline(unharmed, workload):
    result = unharmed("--in t[ow][oi][_c]*", workload("awkward"))
    assert result.gate("twice").spans == 20
    assert "shorter than a jump" in result.gate("too_short").events["duration_time"].reason


@pytest.mark.needs("tool:node")
def test_a_garbage_collector_walks_through_a_tail_call(unharmed):
    """V8 also maps its builtins a second time, where they run without probes."""
    script = "let a = []; [...Array(200000).keys()].forEach(i => a.push({i, s: 'x' + i}))"
    program = ["node", "-p", f"{script}; a.length"]
    gate = unharmed("--in Builtins_CallFunction_ReceiverIsAny", program)
    assert gate.spans + gate.unclosed + gate.missed > 200000 or gate.events["duration_time"].reason


FAULTING = {
    "left": (0, 10, 0),
    "skipped": (10, 0, 0),
    "retried": (10, 0, 0),
    "calls_null": (0, 10, 0),
    "divides": (0, 10, 0),
    "on_signal": (10, 0, 0),
}
FAULTING_GATES = " ".join(f"--in {name}" for name in FAULTING)


@pytest.mark.parametrize("flags", ["", "-static"])
def test_a_fault_is_seen_at_its_own_address(unharmed, workload, flags):
    result = unharmed(FAULTING_GATES, workload("own_faults", flags=flags))
    assert {gate.name: counts(gate) for gate in result.gates} == FAULTING


@pytest.mark.parametrize("flags", ["-g", "-g0"])
@pytest.mark.parametrize("function, expected", [("load", (2, 2, 0)), ("spin", (0, 1, 0))])
def test_a_handler_unwinds_from_a_moved_instruction(unharmed, workload, flags, function, expected):
    program = workload("faulting", flags=f"-fnon-call-exceptions {flags}")
    assert counts(unharmed(f"--in {function}", program, status=3)) == expected


@pytest.mark.parametrize(
    "case, spans", [("moves", 2000), ("discards", 2000), ("execs", 3000), ("nothing", 2000)]
)
def test_a_program_keeps_its_probes(unharmed, workload, case, spans):
    gate = unharmed("--in work", workload("own_code", case))
    assert counts(gate) == (spans, 0, 0)
    assert "reason" not in gate.events["page-faults"]


@pytest.mark.parametrize("case", ["discards_in_secret", "maps_over", "maps_again"])
def test_code_that_runs_without_its_probes_is_marked(unharmed, workload, case):
    gate = unharmed("--in work", workload("own_code", case))
    assert gate.spans == 1000 and "without" in gate.events["page-faults"].reason


@pytest.mark.engines("inline", "inline-user")
@pytest.mark.parametrize("stacks", ["-g", "--call-graph dwarf"])
def test_a_moved_instruction_keeps_its_samples(record, workload, engine, stacks):
    flags = f"-e cpu-clock -F 1000 {stacks} --in fill"
    samples = record(engine, flags, workload("own_code", "fills")).samples()
    assert len(samples) > 10
    assert all({"fill", "fill_for_a_while", "main"} <= set(sample.stack) for sample in samples)


@pytest.fixture
def attached(machine, stat, tmp_path):
    """Measures a waiting target from "ready" to "done". It must then end well by itself."""

    def run(options, program):
        target = machine.start(program, "wait=1").wait_for("ready")
        timer = f"kill -USR1 {target.pid}; until [ -e done ]; do sleep 0.02; done"
        running = stat.start("inline", f"{options} -p {target.pid}", ["sh", "-c", timer])
        target.wait_for("done")
        (tmp_path / "done").touch()
        result = running.result()
        target.kill(signal.SIGUSR1)
        target.wait().check()
        return result

    return run


@pytest.mark.needs("root")
def test_handlers_from_before_attaching_see_faults_at_their_own_address(attached, workload):
    result = attached(FAULTING_GATES, workload("own_faults"))
    assert {gate.name: counts(gate) for gate in result.gates} == FAULTING


@pytest.mark.needs("root")
def test_patches_that_are_gone_on_leaving_mark_the_count(attached, workload):
    gate = attached("--in work", workload("own_code", "discards_in_secret"))
    assert gate.spans == 1000 and "without" in gate.events["page-faults"].reason


USDT = "--on usdt:own:before --off usdt:own:after"


def test_usdt_semaphores_are_raised(stat, workload):
    for unprivileged in (False, True):
        gate = stat("auto", USDT, workload("own_code", "nothing"), unprivileged=unprivileged)
        assert (gate.engine, gate.spans) == ("inline", 1000)


@pytest.mark.needs("root")
def test_usdt_semaphores_are_raised_only_while_attached(attached, workload):
    assert attached(USDT, workload("own_code", "nothing")).spans == 1000


GDB = "gdb -q -nx -batch".split()


@pytest.mark.needs("tool:gdb")
def test_a_debugger_in_the_target_keeps_its_breakpoints(stat, workload):
    command = [*GDB, "-ex", "break work", "-ex", "run", "--args", *workload("own_code", "nothing")]
    for unprivileged in (False, True):
        gate = stat("inline", "--in work", command, unprivileged=unprivileged)
        assert "Breakpoint 1, work" in gate.run.stdout
        assert gate.events["duration_time"].reason


@pytest.mark.needs("root", "tool:gdb")
def test_a_debugger_that_attaches_gets_the_code_without_patches(machine, stat, workload, tmp_path):
    """Its breakpoint is on the second instruction, which lies inside the patch at the entry."""
    target = machine.start(workload("own_faults", wait=1)).wait_for("ready")
    timer = "touch attached; until [ -e done ]; do sleep 0.02; done"
    running = stat.start("inline", f"--in skipped -p {target.pid}", ["sh", "-c", timer])
    wait_until((tmp_path / "attached").exists, "gateprof to attach")
    (tmp_path / "steps").write_text(
        f"""while *(unsigned char *)skipped == 0xe9
            shell sleep 0.02
        end
        handle all nostop pass
        break *skipped+2
        shell kill -USR1 {target.pid}
        continue"""
    )
    debugger = machine.start(GDB, f"-p {target.pid} -x", tmp_path / "steps")
    assert "Breakpoint 1, " in debugger.wait().stdout
    target.wait_for("done")
    (tmp_path / "done").touch()
    assert "debugger" in running.result().events["duration_time"].reason
    target.kill(signal.SIGUSR1)
    target.wait().check()


@pytest.mark.parametrize(
    "flags, raw, events",
    [("", 0, ""), ("-static", 0, ""), ("", 1, ""), ("", 0, "-e soft-instructions,task-clock")],
)
def test_a_child_returns_from_a_handler_into_a_probe(unharmed, workload, flags, raw, events):
    """main() keeps a span open, so each probe reads the thread's events."""
    program = workload("handler_forks", flags=f"-O2 {flags}", raw=raw)
    result = unharmed(f"--in main --in work {events}", program)
    assert result.run.stdout == "0 failures\n"
    assert "forked in the middle of a probe" in str(result.whole.notes)
