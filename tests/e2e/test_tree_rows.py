"""`tree --by`: each row has a tree, and the rows' trees add up to the gate's."""

import os
from collections import Counter

import pytest
from harness.program import parse_json

pytestmark = pytest.mark.needs("x86_64")
SOFT = "soft-instructions"


def call(argument, writes, result=0, function="a"):
    return f"{function}:{argument} {'write:1 ' * writes}ret:{result} "


@pytest.fixture
def play(gateprof, workload, tmp_path):
    def run(options, script):
        target = workload("puppet", *script.split())
        gateprof("tree --json -o tree.json", options, "--", target).check()
        return {gate.name: gate for gate in parse_json((tmp_path / "tree.json").read_text()).gates}

    return run


def paths(node, path=()):
    counts = Counter({path: node.calls or 0})
    for child in node.children:
        counts += paths(child, (*path, child.name))
    return counts


def writes(row):
    return sum(calls for path, calls in paths(row.tree).items() if path[-1:] == ("syscall:write",))


def rows(gate, key):
    """The spans and the writes of each row."""
    assert all(row.tree.calls == row.spans and "calls_reason" not in row.tree for row in gate.by)
    return {row.key[key]: (row.spans, writes(row)) for row in gate.by}


def check_sum(gate):
    assert sum((paths(row.tree) for row in gate.by), Counter()) == paths(gate.tree)


@pytest.mark.parametrize(
    "options, key, expected",
    [
        ("", "arg0", {"0x1": (2, 6), "0x2": (1, 3)}),
        ("", "str(arg1)", {"a:1": (2, 6), "a:2": (1, 3)}),
        ("", "ret", {"0x7": (2, 5), "0x8": (1, 4)}),
        ("--if 'ret == 7'", "arg0", {"0x1": (1, 2), "0x2": (1, 3)}),
        ("--top 1", "ret", {"0x7": (2, 5), "0x8": (1, 4)}),
    ],
)
def test_each_value_has_its_own_calls(play, options, key, expected):
    script = call(1, 2, 7) + call(2, 3, 7) + call(1, 4, 8)
    gate = play(f"--in a {options} --by '{key}' -e {SOFT}", script)["a"]
    assert rows(gate, key) == expected
    check_sum(gate)
    for row in gate.by:
        assert row.tree.events[SOFT].total == row.events[SOFT].total > 0


@pytest.mark.parametrize("key", ["arg0", "ret"])
def test_nested_and_paused_gates(play, key):
    inner = call(5, 2, 5, "b") + call(6, 4, 6, "b")
    script = f"a:1 write:1 {inner} ret:1 a:2 {inner} {call(0, 8, 0, 'c')} ret:2"
    gates = play(f"--in a --not-in c --in b --by {key}", script)
    assert rows(gates["a"], key) == {"0x1": (1, 7), "0x2": (1, 6)}
    assert rows(gates["b"], key) == {"0x5": (2, 4), "0x6": (2, 8)}
    check_sum(gates["a"])


def test_a_span_without_a_result_counts_for_the_gate_alone(play):
    gate = play("--in a --by ret", call(1, 2, 7) + "a:1 write:1 jump:1")["a"]
    assert (rows(gate, "ret"), gate.tree.calls, writes(gate)) == ({"0x7": (1, 2)}, 2, 3)


@pytest.mark.parametrize("options", ["--in a", ""])
def test_each_thread_has_its_own_calls(play, options):
    script = call(0, 1) + f"thread {call(0, 2)} ret:0 thread {call(0, 4)} ret:0"
    (gate,) = play(f"{options} --by thread", script).values()
    assert sorted(map(writes, gate.by)) == [1, 2, 4]
    check_sum(gate)


def test_by_cpu(gateprof, workload, tmp_path):
    cpu = max(os.sched_getaffinity(0))
    target = workload("puppet", *(call(0, 1) + call(0, 2)).split())
    gateprof(f"tree --json -o tree.json --in a --by cpu -- taskset -c {cpu}", target).check()
    assert rows(parse_json((tmp_path / "tree.json").read_text()).gates[0], "cpu") == {cpu: (2, 3)}


def test_rows_are_shown_merged_and_read_back_at_any_depth(gateprof, play):
    play("--in a --by arg0", call(1, 2) + "a:2 " + "b:0 " * 30 + "write:1 " + "ret:0 " * 31)
    gate = parse_json(gateprof("merge tree.json tree.json").check().stdout).gates[0]
    assert rows(gate, "arg0") == {"0x1": (2, 4), "0x2": (2, 2)}
    table = gateprof("merge --table tree.json").check().stdout
    assert "a arg0=0x1" in table and "a arg0=0x2" in table
