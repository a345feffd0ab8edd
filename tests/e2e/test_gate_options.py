"""Each gate option, on a program that makes exactly the calls that a test spells out."""

import json
import signal
from collections import Counter

import pytest

kernel_only = pytest.mark.engines("kernel")


def call(function, inside="", number=0, result=0):
    return f"{function}:{number} {inside} ret:{result} "


def ladder(count):
    """Call N has argument N, takes N faults and returns -N where N is odd."""
    return "".join(call("a", f"faults:{n}", n, -n * (n % 2)) for n in range(1, count + 1))


@pytest.fixture
def play(stat, workload, engine):
    def run(flags, script, events="-e page-faults"):
        return stat(engine, f"{events} {flags}", workload("puppet", *script.split()))

    return run


def faults(row):
    return row.events["page-faults"].total


def parts(row, key):
    return {part.key[key]: part for part in row.by}


@pytest.mark.parametrize(
    "flags, kept",
    [
        ("--skip 7", [8, 9, 10]),
        ("--every 4", [1, 5, 9]),
        ("--calls 3", [1, 2, 3]),
        ("--skip 1 --every 3 --calls 2", [2, 5]),
        ("--if 'arg0 == 3'", [3]),
        ("--if 'arg0 > 8 || !(arg0 >= 2)'", [1, 9, 10]),
        ("--if 'arg0 & 4' --if 'arg0 != 5'", [4, 6, 7]),
        ("--if 'ret < 0'", [1, 3, 5, 7, 9]),
        ("--if '(unsigned char)ret == 253'", [3]),
        ("--if 'ret == -7 || arg0 == 2'", [2, 7]),
        # The order of the options is fixed, however they are typed.
        ("--skip 2 --if 'arg0 > 5'", [8, 9, 10]),
        ("--calls 2 --if 'ret < 0' --skip 2", [3, 5]),
    ],
)
def test_an_option_picks_its_spans(play, flags, kept):
    gate = play(f"--in a {flags}", ladder(10))
    assert (gate.spans, faults(gate)) == (len(kept), sum(kept))
    if "--calls" not in flags:
        assert gate.rejected == 10 - len(kept)


def test_an_option_changes_the_gate_before_it_or_all(play):
    result = play("--skip 1 --in a --name late --skip 8 --in a --in a --calls 1", ladder(10))
    assert {gate.name: gate.spans for gate in result.gates} == {"late": 2, "a": 9, "a#2": 1}


def test_slower_than_keeps_the_slow_spans(play):
    script = call("a", "faults:1") * 3 + call("a", "faults:7 sleep:400")
    gate = play("--in a --slower-than 300ms", script)
    assert (gate.spans, gate.rejected, faults(gate)) == (1, 3, 7)


def test_a_chain_is_the_last_point_at_any_depth_under_the_others(play):
    script = (
        call("c", "faults:1")
        + call("b", call("a", call("c", "faults:2")))
        + call("a", "faults:4" + " " + call("b", call("c", "faults:8") * 2))
    )
    result = play("--in 'a > c' --in 'a > b > c'", script)
    assert [(gate.name, gate.spans, faults(gate)) for gate in result.gates] == [
        ("a > c", 3, 18),
        ("a > b > c", 2, 16),
    ]


@kernel_only
@pytest.mark.guests()
def test_only_the_writes_under_a_function(play):
    script = "write:1 " + call("a", "write:2 " + call("b", "write:3")) + "write:4"
    assert play("--in 'a > syscall:write'", script).spans == 2


def test_not_in_pauses_the_counts_and_the_clock(play):
    script = call("a", "faults:3 " + call("b", "faults:50 sleep:400") + "faults:4")
    gate = play("--in a --not-in b", script)
    assert (gate.spans, faults(gate)) == (1, 7)
    assert gate.events.duration_time.total < 300e6


def test_not_in_with_no_gate_is_left_out_of_the_whole_run(play):
    script = "faults:2000 " + call("a", "faults:5000 " + call("b", "faults:5000"))
    result = play("--not-in a --not-in b", script + call("b", "faults:5000"))
    assert not result.gates
    assert 2000 <= faults(result.whole) < 3000


def test_a_second_on_and_a_stray_off_do_nothing(play):
    gate = play("--on switch_on --off switch_off", "off faults:1 on faults:2 on faults:4 off off")
    assert (gate.spans, faults(gate)) == (1, 6)


def test_each_thread_has_its_own_switch(play):
    script = "on faults:3 thread faults:500 off ret:0 faults:4 off"
    gate = play("--on switch_on --off switch_off", script)
    assert gate.spans == 1
    assert 7 <= faults(gate) < 100


@kernel_only
@pytest.mark.parametrize("scope", ["process", "system"])
def test_a_wider_scope_lets_other_threads_through(play, scope):
    script = f"faults:9000 {call('a', 'thread faults:3000 ret:0 sleep:20')} sleep:20 faults:9000"
    gate = play(f"--in a --scope {scope}", script)
    assert gate.spans == 1
    assert gate.events["page-faults"].covers == scope
    assert faults(gate) >= 3000
    assert scope == "system" or faults(gate) < 3100


@kernel_only
def test_cpu_scope_counts_all_that_runs_on_the_cpu(stat, workload, engine):
    command = workload("puppet", *call("a", "thread faults:3000 ret:0").split())
    gate = stat(engine, "--in a --scope cpu -e page-faults", "taskset -c 0", command)
    assert gate.spans == 1
    assert faults(gate) >= 3000


def test_the_three_event_form_equals_on_and_off(play):
    script = "faults:9 on faults:5 off faults:9 on faults:6 off"
    terms = "-e page-faults/name=part/,switch_on/on=part/,switch_off/off=part/"
    switched = play("", script, events=terms).gate("part")
    gated = play("--on switch_on --off switch_off", script)
    assert (switched.spans, switched.events.part.total) == (gated.spans, faults(gated)) == (2, 11)


@kernel_only
@pytest.mark.needs("kprobes")
def test_the_three_event_form_with_two_kprobes(play):
    terms = "-e task-clock/name=part/,kernel:ksys_write/on=part/,kernel:vfs_write%return/off=part/"
    flags = "--on kernel:ksys_write --off kernel:vfs_write%return"
    script = "write:1 write:2 write:3"
    assert play("", script, events=terms).gate("part").spans == play(flags, script).spans == 3


@kernel_only
def test_an_event_switches_itself_off(play):
    terms = "-e page-faults/name=few,period=10,off=few/,switch_on/on=few/"
    gate = play("", "on faults:100 on faults:100", events=terms).gate("few")
    assert gate.spans == 2
    assert gate.events.few.total == 20


@kernel_only
def test_a_switched_trigger_fires_only_while_it_is_on(play):
    terms = (
        "-e page-faults/name=part/,syscalls:sys_enter_write/name=writes,on=part/"
        " -e a/on=writes/,a%return/off=writes/,switch_off/off=part/"
    )
    result = play("", "write:1 faults:50 off " + call("a", "write:1 faults:5 off"), events=terms)
    assert result.gate("part").events.part.total == 5
    assert result.gate("writes").events.writes.total == 1


def test_a_gate_can_have_events_of_its_own(play):
    events = "-e page-faults/gate=first,name=faults/,task-clock"
    result = play("--in a --name first --in b", call("a", "faults:5") + call("b"), events=events)
    assert result.gate("first").events.faults.total == 5
    assert set(result.gate("b").events) == {"duration_time", "task-clock"}


def test_gates_from_a_file(play, tmp_path):
    path = tmp_path / "my gates.txt"
    path.write_bytes(b"\xef\xbb\xbf#\r\n--in a --if ret < 0 --name 'odd ones'\r\n\r\na # all\r\n")
    result = play(f"--gates '{path}'", ladder(4))
    assert [(gate.name, faults(gate)) for gate in result.gates] == [("odd ones", 4), ("a", 10)]


def test_a_glob_makes_a_gate_for_each_function(play):
    result = play("--in 'switch_o*' --skip 1", "on on on off off")
    assert {gate.name: gate.spans for gate in result.gates} == {"switch_on": 2, "switch_off": 1}


def test_by_argument_and_result(play):
    script = call("a", "faults:1", 7, -1) * 2 + call("a", "faults:5", 9, 3)
    by_argument = parts(play("--in a --by arg0", script), "arg0")
    by_result = parts(play("--in a --by ret", script), "ret")
    assert {int(k, 0): (p.spans, faults(p)) for k, p in by_argument.items()} == {
        7: (2, 2),
        9: (1, 5),
    }
    assert {int(k, 0): p.spans for k, p in by_result.items()} == {-1: 2, 3: 1}


def test_by_thread(play):
    result = play("--in a --by thread", call("a") + "thread " + call("a") * 2 + "ret:0")
    assert sorted(part.spans for part in result.gate("a").by) == [1, 2]


def test_by_caller(play):
    gate = play("--in switch_on --by caller", "on on on")
    ((caller, part),) = parts(gate, "caller").items()
    assert caller.startswith(("act", "perform"))
    assert part.spans == 3


@pytest.mark.parametrize("flags", ["", "--fast-returns"])
def test_by_caller_at_a_return_names_the_caller_of_that_function(play, flags):
    gate = play(f"--on switch_on%return --off switch_off --by caller {flags}", "on off on off")
    ((caller, part),) = parts(gate, "caller").items()
    assert caller.startswith(("act", "perform"))
    assert part.spans == 2


def test_the_result_at_an_opening_return_is_the_one_that_is_tested(play):
    script = call("a", result=5) + "off " + call("a", result=6) + "faults:3 off"
    gate = play("--on a%return --off switch_off --if 'ret == 6'", script)
    assert (gate.spans, gate.rejected, faults(gate)) == (1, 1, 3)


def test_an_on_while_the_gate_is_open_is_counted_and_marks_the_durations(play):
    gate = play("--on switch_on --off switch_off --by thread", "on on on off off on off")
    assert (gate.spans, gate.overlapped, gate.unclosed) == (2, 2, 0)
    for row in (gate, *gate.by):
        assert "--on fired while" in row.events["duration_time"].reason


def test_a_switched_span_that_a_jump_cut_short_is_unclosed_when_it_opens_again(play):
    failed = "a:0 on faults:100 b:0 jump:2 "
    caught_inside = call("a", "on b:0 c:0 jump:1 ret:0 faults:2 off")
    jumped_then_closed = "a:0 on jump:1 faults:4 off"
    gate = play("--on switch_on --off switch_off", failed + caught_inside + jumped_then_closed)
    assert (gate.spans, gate.unclosed, gate.overlapped) == (2, 1, 0)
    assert gate.events["page-faults"].per_span.max == 4


@pytest.mark.parametrize(
    "text, shown",
    [("x" * 251, "x" * 251), ("x" * 252, "x" * 251 + "…"), ("é" * 200, "é" * 125 + "…")],
    ids=["whole", "cut", "cut-in-a-character"],
)
def test_a_string_that_was_cut_says_so(play, tmp_path, text, shown):
    spans = tmp_path / "spans.jsonl"
    play(f"--in a --show 'str(arg1)' --spans {spans}", f"a:1_{text} ret:0")
    assert json.loads(spans.read_text())["show"]["str(arg1)"] == f"a:1_{shown}"


@kernel_only
@pytest.mark.parametrize("flag, key", [("--by cpu", "cpu"), ("--per-core", "core")])
def test_by_cpu(stat, workload, engine, flag, key):
    command = workload("puppet", *ladder(3).split())
    gate = stat(engine, f"--in a {flag} -e page-faults", "taskset -c 0", command).gate("a")
    assert [(part.key[key], part.spans, faults(part)) for part in gate.by] == [
        (0 if key == "cpu" else "S0-D0-C0", 3, 6)
    ]


def test_top_names_the_slowest_spans_with_their_values(play):
    script = "".join(call("a", f"sleep:{ms}", ms, -ms) for ms in (0, 300, 0, 100, 0))
    gate = play("--in a --top 2 --show 'arg0, str(arg1), ret'", script)
    assert [(span.span, span.show) for span in gate.top] == [
        (2, {"arg0": "0x12c", "str(arg1)": "a:300", "ret": "-0x12c"}),
        (4, {"arg0": "0x64", "str(arg1)": "a:100", "ret": "-0x64"}),
    ]
    assert gate.top[0].events.duration_time >= 300e6


def test_spans_are_streamed_to_a_file(play, tmp_path):
    play(f"--in a --spans {tmp_path}/spans --show arg0", ladder(50))
    spans = [json.loads(line) for line in (tmp_path / "spans").read_text().splitlines()]
    assert [(s["gate"], s["span"], s["events"]["page-faults"], s["show"]) for s in spans] == [
        ("a", n, n, {"arg0": hex(n)}) for n in range(1, 51)
    ]
    assert len(Counter((s["pid"], s["tid"]) for s in spans)) == 1
    assert [s["time"] for s in spans] == sorted(s["time"] for s in spans)


@kernel_only
@pytest.mark.parametrize(
    "gate, spans",
    [
        ("--in syscall:write --if 'arg2 > 1'", 2),
        ("--in syscall:write --if 'count == 3 && ret == 3'", 1),
        ("--in syscall:write --if 'ret == -EBADF'", 1),
        ("--in syscall:write --if '(int)fd < 0'", 1),
        ("--in 'syscall:writ?'", 4),
        ("--on tracepoint:syscalls:sys_enter_write --off syscall:write%return --if 'count < 3'", 3),
    ],
)
def test_conditions_on_system_calls_and_tracepoints(play, gate, spans):
    assert play(gate, "write:1 write:2 write:3 badfd").spans == spans


@kernel_only
@pytest.mark.needs("kprobes")
def test_a_kernel_function_has_its_types_from_btf(play):
    gate = play("--in kernel:ksys_write --if 'arg0 == 0xffffffff && ret < 0'", "write:1 badfd")
    assert (gate.spans, gate.rejected) == (1, 1)


@kernel_only
def test_a_write_to_a_variable_opens_a_gate(play):
    gate = play("--on watch:watched --off switch_off", "faults:1 set faults:2 off faults:4")
    assert (gate.spans, faults(gate)) == (1, 2)


@kernel_only
def test_every_nth_event_opens_a_gate(play):
    script = "write:1 faults:1 off " * 9
    gate = play("--on event:syscalls:sys_enter_write@3 --off switch_off", script)
    assert (gate.spans, faults(gate)) == (3, 3)


@kernel_only
def test_an_attached_run_leaves_once_its_gates_are_spent(stat, machine, workload, engine):
    target = machine.start(workload("puppet", "wait", *(call("a", "sleep:20") * 6000).split()))
    target.wait_for("ready").kill(signal.SIGUSR1)
    result = stat(engine, f"--in a --calls 3 -e task-clock -p {target.pid}")
    assert result.spans == 3
    target.kill(signal.SIGTERM)
    assert target.wait().status != 0


def test_top_names_the_slowest_statements_in_sqlite(stat, engine, tmp_path):
    def statement(rows):
        return (
            f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})"
            " SELECT count(*) FROM n"
        )

    program = (
        "import ctypes, sys; sqlite = ctypes.CDLL('libsqlite3.so.0'); db = ctypes.c_void_p()\n"
        "sqlite.sqlite3_open(b':memory:', ctypes.byref(db))\n"
        "for sql in sys.argv[1:]: sqlite.sqlite3_exec(db, sql.encode(), None, None, None)"
    )
    statements = [statement(rows) for rows in (1, 1_500_000, 2, 2_000_000, 3, 1_000_000)]
    flags = "--in libsqlite3:sqlite3_exec --show 'str(arg1)' --top 3"
    gate = stat(engine, flags, ["/usr/bin/python3", "-c", program, *statements])
    assert {span.show["str(arg1)"] for span in gate.top} == set(statements[1::2])


@kernel_only
@pytest.mark.needs("kprobes")
def test_200_threads_asleep_in_one_kernel_function(stat, workload, engine):
    flags = "--in kernel:ksys_read --if 'arg2 == 77' -e task-clock"
    gate = stat(engine, flags, workload("sleepers", threads=200))
    assert gate.spans + gate.missed == 200


def test_a_string_that_cannot_be_read_is_not_an_empty_one(stat, gateprof, workload, engine):
    flags = "--in use --show 'str(arg0)' --top 3"
    top = sorted(stat(engine, flags, workload("pointers")).top, key=lambda span: span.span)
    assert [span.show["str(arg0)"] for span in top] == ["word", "", None]
    table = gateprof("stat", flags, workload("pointers"), engine=engine).check().stderr
    assert "str(arg0)=?" in table
