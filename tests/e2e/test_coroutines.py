"""Spans that follow a fibre, a C++ coroutine or a Rust future from turn to turn."""

import json
import shutil
from collections import Counter

import pytest
from harness.program import parse_json

FAULTS = "-e page-faults"
SWITCHES = [
    pytest.param("", id="swapcontext"),
    pytest.param("-static", id="static"),
    pytest.param("-DOWN", id="own", marks=pytest.mark.needs("x86_64")),
    pytest.param("-DINLINE", id="inline-assembly", marks=pytest.mark.needs("x86_64")),
    pytest.param("-DINLINE -O0", id="inline-assembly-O0", marks=pytest.mark.needs("x86_64")),
    pytest.param("-DBOOST -lboost_context", id="boost", marks=pytest.mark.needs("boost")),
]
CLANG = pytest.mark.needs("tool:clang++")
CXX = [
    pytest.param("g++", "-O2", id="gcc"),
    pytest.param("g++", "-O0", id="gcc-O0"),
    pytest.param("g++", "-O2 -DINLINE_CREATORS -no-pie -fno-pie", id="gcc-inlined"),
    pytest.param("clang++", "-O2 -DINLINE_CREATORS", id="clang-inlined", marks=CLANG),
    pytest.param("clang++", "-O2", id="clang", marks=CLANG),
    pytest.param("clang++", "-O0 -g0", id="clang-O0", marks=CLANG),
]
# No unwinding rules cover the jumps that leave a body; with mold, those in the PLT.
CXX_WITHOUT_FRAMES = [
    pytest.param("g++", "-g0 -fno-exceptions -fno-asynchronous-unwind-tables", id="gcc-no-tables"),
    pytest.param("g++", "-fuse-ld=mold", id="mold", marks=pytest.mark.needs("tool:mold")),
]
RUST = ["-Copt-level=3", "-Copt-level=0", "-Copt-level=2 -Csymbol-mangling-version=v0"]
BOTH = pytest.mark.engines("kernel", "inline")


def spans_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def faults_in_each(gate):
    """The page faults that every span took, which must be the same, and not marked."""
    faults = gate.events["page-faults"]
    assert not faults.get("reason")
    assert faults.per_span.min == faults.per_span.max
    return faults.per_span.max


def assert_durations_are_the_programs(gate, run):
    """Each line ends with a time that the program took around one call."""
    outer = [int(line.split()[-1]) for line in run.stdout.splitlines()]
    duration = gate.events["duration_time"]
    assert gate.spans == len(outer)
    assert duration.total <= 1.01 * sum(outer) and duration.per_span.max <= 1.01 * max(outer)
    # Every call waits out sleeps of the scheduler, which no probe's cost can take from it.
    assert duration.per_span.min >= 1_000_000


@pytest.mark.parametrize("flags", SWITCHES)
def test_a_span_follows_its_fibre_from_thread_to_thread(stat, workload, engine, flags):
    result = stat(engine, f"--in handle --in parse {FAULTS}", workload("fibres", flags=flags))
    handle, parse = result.gate("handle"), result.gate("parse")
    assert (handle.spans, handle.unclosed, faults_in_each(handle)) == (20, 0, 10)
    assert (parse.spans, parse.unclosed, faults_in_each(parse)) == (25, 0, 3)
    assert_durations_are_the_programs(handle, result.run)


@pytest.mark.needs("x86_64")
def test_a_span_follows_a_switch_in_a_library_without_gates(stat, workload, engine):
    flags = "-DOWN -shared -fPIC -Dhandle=unused_handle -Dmain=unused_main"
    library = workload.build("fibres", flags=flags, output="libhop.so")
    command = workload("fibres", flags=f"-DOWN -DELSEWHERE {library}")
    gate = stat(engine, f"--in handle {FAULTS}", command)
    assert (gate.spans, gate.unclosed, faults_in_each(gate)) == (20, 0, 10)


def is_mixed(gate):
    return "another coroutine's stack" in gate.events["page-faults"].get("reason", "")


@BOTH
@pytest.mark.needs("x86_64")
@pytest.mark.parametrize("rising", [0, 1])
@pytest.mark.parametrize("names", ["handle", "tail", "inlined", "handle other"])
def test_a_switch_that_cannot_be_found_is_noticed(stat, workload, engine, names, rising):
    initials = "".join(name[0] for name in names.split())
    flags = "".join(f"--in {name} " for name in names.split())
    command = workload("hidden_fibres", initials, rising=rising)
    *yielding, computes = stat(engine, f"{flags} --in computes {FAULTS}", command).gates
    assert all(map(is_mixed, yielding))
    assert computes.spans == 12 and is_exact(computes) and not is_mixed(computes)


@BOTH
@pytest.mark.guests()
@pytest.mark.needs("x86_64")
def test_a_guard_that_switches_unseen_marks_its_gate(stat, workload, engine):
    gate = stat(engine, f"--in 'handle > computes' {FAULTS}", workload("hidden_fibres", "h"))
    assert is_mixed(gate)


@BOTH
@pytest.mark.needs("x86_64")
def test_fibres_of_a_library_that_is_loaded_late_mark_the_gate(stat, workload, engine):
    flags = "-DOWN -shared -fPIC -Dhandle=unused_handle -Dmain=unused_main"
    library = workload.build("fibres", flags=flags, output="libhop.so")
    command = workload("hidden_fibres", f"loads:{library}")
    loads, computes = stat(engine, f"--in loads --in computes {FAULTS}", command).gates
    assert is_mixed(loads) and not is_mixed(computes)


@BOTH
@pytest.mark.needs("x86_64")
def test_an_unseen_jump_is_not_taken_for_a_switch(stat, workload, engine):
    gate = stat(engine, f"--in descend {FAULTS}", workload("hidden_fibres", "jumps"))
    assert (gate.spans, gate.unclosed, is_mixed(gate)) == (9, 3, False)


@BOTH
@pytest.mark.needs("x86_64")
@pytest.mark.parametrize("jumps", [0, 1])
def test_recursion_through_pointers_is_not_taken_for_a_switch(stat, workload, engine, jumps):
    command = workload("tangled_calls", jumps=jumps)
    result = stat(engine, f"--in calls --in passes --in jumps_on --in jumps_too {FAULTS}", command)
    counted = [gate.spans + gate.unclosed for gate in result.gates]
    assert counted == [int(word) for word in result.run.stdout.split()]
    assert not any(map(is_mixed, result.gates))


@pytest.mark.guests()
def test_guards_go_along_with_a_fibre(stat, workload, engine):
    flags = f"--in 'handle > parse' --in handle --not-in parse --by arg0 {FAULTS}"
    result = stat(engine, flags, workload("fibres"))
    assert [(gate.spans, faults_in_each(gate)) for gate in result.gates] == [(20, 3), (20, 7)]
    assert [row.spans for row in result.gates[1].by] == [4] * 5


@pytest.mark.guests()
@pytest.mark.engines("kernel")
def test_a_wider_scope_stays_open_while_a_fibre_is_suspended(stat, workload, engine):
    """It also loads the deepest calls of the BPF programs, which older kernels limit."""
    flags = f"--in handle --scope process --not-in parse --if 'self < 9' --by self --top 1 {FAULTS}"
    gate = stat(engine, flags, workload("fibres", fibres=1))
    assert (gate.spans, gate.unclosed, gate.missed) == (4, 0, 0)


@pytest.mark.guests("arm64")
@pytest.mark.engines("kernel")
@pytest.mark.skipif(not shutil.which("go"), reason="needs Go, to build the workload")
def test_spans_follow_goroutines_on_either_architecture(stat, workload, engine):
    gate = stat(engine, "-e task-clock --in main.serve", workload("go_crowd", 100))
    assert (gate.spans, gate.unclosed, gate.missed) == (100, 0, 0)
    assert gate.events["task-clock"].total <= gate.whole.events["task-clock"].total


def test_a_suspended_fibre_uses_no_cpu_time(stat, workload, engine):
    gate = stat(engine, "--in handle -e task-clock", workload("fibres", fibres=20))
    assert 0 < gate.events["task-clock"].total <= gate.whole.events["task-clock"].total
    assert gate.events["duration_time"].total >= 80 * 3_000_000


def test_values_stay_with_a_fibres_span(stat, workload, engine, tmp_path):
    path = tmp_path / "spans"
    flags = f"--in handle --if 'self != 2' --show self,ret --spans {path}"
    result = stat(engine, flags, workload("fibres"))
    own = [tuple(map(int, line.split()[:2])) for line in result.run.stdout.splitlines()]
    seen = [(span["show"]["self"], int(str(span["show"]["ret"]), 0)) for span in spans_in(path)]
    assert sorted(seen) == sorted(call for call in own if call[0] != 2)


def test_a_fibre_that_never_comes_back_is_unclosed(stat, workload, engine):
    gate = stat(engine, "--in handle", workload("fibres", stuck=3))
    assert (gate.spans, gate.unclosed, gate.missed) == (20, 3, 0)


def test_ten_thousand_fibres_are_suspended_at_once(stat, workload, engine):
    command = workload("fibres", fibres=10000, calls=1, threads=2, pages=0)
    gate = stat(engine, "--in handle", command)
    assert (gate.spans, gate.unclosed, gate.missed) == (10000, 0, 0)


def test_samples_carry_the_span_of_the_fibre_that_ran(record, workload, engine):
    recording = record(engine, f"--in handle {FAULTS} -c 1", workload("fibres"))
    places = Counter(span for sample in recording.samples() for span in sample.gates.items())
    assert places == {("handle", n + 1): 10 for n in range(20)}


@pytest.mark.parametrize("gate", ["--in handle", "--on enter --off leave --key arg0 --work handle"])
def test_why_says_that_a_call_was_parked_between_turns(gateprof, workload, engine, tmp_path, gate):
    path = tmp_path / "why.json"
    command = workload("fibres", fibres=2, calls=100, stall=40000)
    flags = f"why --json -o {path} {gate} --slower-than 30ms --"
    gateprof(flags, command, engine=engine).check()
    answer = parse_json(path.read_text())
    first = answer.causes[0]
    assert (answer.spans, first.state, first.what) == (200, "blocked", "its coroutine's next turn")


def awaiting(workload, scene, cc="g++", flags="-O2", **parameters):
    return workload("awaiting", scene, cc=cc, flags=f"-std=c++20 {flags}", **parameters)


def is_exact(gate):
    return not (gate.unclosed or gate.missed or gate.get("spans_reason"))


@BOTH
@pytest.mark.parametrize("cc, flags", CXX)
def test_the_span_of_a_cxx_coroutine_is_the_whole_call(stat, workload, engine, cc, flags):
    command = awaiting(workload, "fetch", cc, flags)
    by = "" if "INLINE" in flags else "--by arg0"  # an inlined copy may not have its arguments
    result = stat(engine, f"--in fetch --in 'fetch > decode' {by} {FAULTS}", command)
    fetch, decode = result.gates
    assert is_exact(fetch) and faults_in_each(fetch) == 10
    assert not by or [row.spans for row in fetch.by] == [1] * 6
    assert (decode.spans, faults_in_each(decode)) == (6, 4)
    assert_durations_are_the_programs(fetch, result.run)


@BOTH
@pytest.mark.parametrize("cc, flags", CXX)
@pytest.mark.parametrize("name, faults", [("serve", 12), ("nest", 18), ("travel", 30)])
def test_a_cxx_coroutine_may_free_itself_call_itself_or_change_threads(
    stat, workload, engine, cc, flags, name, faults
):
    gate = stat(engine, f"--in {name} {FAULTS}", awaiting(workload, name, cc, flags)).gates[0]
    assert (gate.spans, gate.unclosed, gate.events["page-faults"].total) == (6, 0, faults)
    assert is_exact(gate) or "INLINE" in flags


@BOTH
@pytest.mark.guests()
@pytest.mark.parametrize("cc, flags", [CXX[0], CXX[4]])
def test_a_coroutine_that_is_destroyed_while_suspended_is_unclosed(
    stat, workload, engine, cc, flags
):
    command = awaiting(workload, "fetch", cc, flags, dropped=2)
    gate = stat(engine, f"--in fetch --not-in decode {FAULTS}", command)
    assert (gate.spans, gate.unclosed, gate.events["page-faults"].total) == (4, 2, 4 * 6 + 2 * 2)


@BOTH
def test_samples_carry_the_span_of_the_coroutine_that_ran(record, workload, engine):
    recording = record(engine, f"--in fetch {FAULTS} -c 1", awaiting(workload, "fetch"))
    places = Counter(span for sample in recording.samples() for span in sample.gates.items())
    assert places == {("fetch", n + 1): 10 for n in range(6)}


@BOTH
@pytest.mark.parametrize("cc, flags", CXX + CXX_WITHOUT_FRAMES)
def test_a_cxx_coroutine_includes_those_that_it_awaits(stat, workload, engine, cc, flags):
    gates = f"--in request --in 'request > decode' --in 'run_ready > fetch' {FAULTS}"
    request, decode, fetch = stat(engine, gates, awaiting(workload, "request", cc, flags)).gates
    assert (request.spans, request.events["page-faults"].total) == (6, 6 * 12)
    assert (decode.spans, fetch.spans, request.unclosed) == (6, 0, 0)


@BOTH
@pytest.mark.parametrize("cc, flags", [CXX[0], CXX[2], CXX[4]])
def test_a_coroutine_may_await_one_that_it_creates_indirectly(stat, workload, engine, cc, flags):
    gate = stat(engine, f"--in dispatch {FAULTS}", awaiting(workload, "dispatch", cc, flags))
    assert is_exact(gate) and (gate.spans, faults_in_each(gate)) == (6, 1 + 10 + 3)


@BOTH
@pytest.mark.parametrize("name, faults", [("outer", 1 + 2 + 4), ("middle", 2 + 4)])
def test_a_coroutine_may_await_one_of_another_object(stat, workload, engine, name, faults):
    """The program's outer() awaits the library's middle(), and that the program's inner()."""
    flags = "-std=c++20 -shared -fPIC -DLIBRARY"
    library = workload.build("awaiting_across", flags=flags, output="libmiddle.so")
    command = workload("awaiting_across", flags=f"-std=c++20 {library}")
    gate = stat(engine, f"--in {name} {FAULTS}", command)
    assert is_exact(gate) and (gate.spans, faults_in_each(gate)) == (6, faults)


@BOTH
def test_work_for_a_key_follows_its_fibre(stat, record, workload, engine):
    flags = f"--on enter --off leave --key arg0 --work handle {FAULTS}"
    gate = stat(engine, flags, workload("fibres"))
    assert (gate.spans, faults_in_each(gate)) == (20, 10)
    samples = record(engine, f"{flags} -c 1", workload("fibres")).samples()
    places = Counter(number for sample in samples for number in sample.gates.values())
    assert places == {n + 1: 10 for n in range(20)}


def test_the_result_of_a_coroutine_is_refused(gateprof, workload):
    run = gateprof("stat --in fetch --show ret --", awaiting(workload, "fetch")).check(125)
    assert "is a coroutine" in run.stderr


@BOTH
@pytest.mark.needs("tool:rustc")
@pytest.mark.parametrize("flags", RUST)
def test_the_span_of_an_async_fn_is_all_its_polls(stat, workload, engine, flags):
    gates = "--in futures::outer --in futures::middle --in 'futures::outer > futures::inner'"
    result = stat(engine, f"{gates} --by id {FAULTS}", workload("futures", flags=flags))
    assert all(map(is_exact, result.gates))
    assert [(g.spans, faults_in_each(g)) for g in result.gates] == [(6, 10), (6, 8), (12, 3)]
    assert [row.spans for row in result.gates[2].by] == [2] * 6
    assert_durations_are_the_programs(result.gates[0], result.run)


@BOTH
@pytest.mark.needs("tool:rustc")
def test_a_future_is_paused_while_it_awaits_what_is_left_out(stat, workload, engine):
    flags = f"--in futures::inner --in futures::outer --not-in futures::inner {FAULTS}"
    result = stat(engine, flags, workload("futures", flags=RUST[0]))
    inner, outer = (gate.events["duration_time"].total for gate in result.gates)
    assert faults_in_each(result.gates[1]) == 4 and inner >= 12 * 1_000_000
    assert outer + inner <= 1.01 * sum(map(int, result.run.stdout.split()))


@BOTH
@pytest.mark.needs("tool:rustc")
def test_a_future_that_is_dropped_is_unclosed(stat, workload, engine):
    flags = f"--in futures::inner --in futures::outer --if 'str(name) == \"odd\"' {FAULTS}"
    inner, outer = stat(engine, flags, workload("futures", "drop", flags=RUST[0])).gates
    assert (inner.spans, inner.unclosed) == (8, 2)
    assert (outer.spans, outer.unclosed, outer.events["page-faults"].total) == (2, 1, 2 * 10 + 4)


@BOTH
@pytest.mark.needs("tool:rustc")
def test_a_boxed_future_that_awaits_its_own_kind_is_one_span(stat, workload, engine):
    command = workload("futures", "descend", flags=RUST[0])
    gate = stat(engine, f"--in futures::descend {FAULTS}", command).gates[0]
    assert is_exact(gate) and (gate.spans, faults_in_each(gate)) == (6, 3)


@pytest.mark.engines("inline")
@pytest.mark.needs("tool:rustc")
def test_an_async_fn_is_followed_without_debug_information(stat, workload, engine):
    command = workload("futures", flags="-Cstrip=debuginfo")
    gate = stat(engine, f"--in futures::outer {FAULTS}", command).gates[0]
    assert (gate.spans, faults_in_each(gate)) == (6, 10)


@BOTH
def test_only_a_call_that_can_switch_unseen_is_marked(stat, workload, engine):
    program = workload("unfollowed_fibres")
    assert "spans_reason" in stat(engine, "--in yields -e duration_time", program).gate("yields")
    computes = stat(engine, "--in computes -e duration_time", program).gate("computes")
    assert (computes.spans, computes.unclosed) == (3, 1)
    assert "spans_reason" not in computes


@BOTH
@pytest.mark.needs("tool:node", "x86_64")
def test_the_unused_fibres_of_a_built_in_openssl_mark_nothing(stat, engine):
    gate = stat(engine, "--in uv_run -e duration_time", "node -e 0").gates[0]
    assert gate.spans > 0 and "spans_reason" not in gate
