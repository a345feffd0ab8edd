"""How `tree` follows hot code, signals and several spans at once, and what it says of times."""

from collections import Counter

import pytest
from harness.program import parse_json
from harness.trees import at, calls_in_order, nodes

pytestmark = pytest.mark.needs("x86_64")

# In one round of mixture().
MIXTURE = {
    "leaf": 2,
    "tail": 1,
    "tail > leaf": 1,
    "recurse": 1,
    "recurse > recurse > recurse": 1,
    "recurse > recurse > recurse > leaf": 1,
}
LEFT_OUT = "[left out by --budget]"


@pytest.fixture
def trees(gateprof, workload, tmp_path):
    def run(options, *arguments, **parameters):
        target = workload("call_flows", *arguments, **parameters)
        done = gateprof("tree --json -o tree.json", options, "--", target).check()
        gates = parse_json((tmp_path / "tree.json").read_text()).gates
        return {gate.name: gate for gate in gates}, done.stdout

    return run


def check_mixture(node, rounds):
    assert {path: at(node, path).calls / rounds for path in MIXTURE} == MIXTURE
    assert at(node, "getppid > syscall:getppid").calls == rounds // 1000
    assert not at(node, "recurse > recurse > recurse").get("calls_reason")


@pytest.mark.parametrize(
    "options, rounds",
    [("", 2_000_000), ("--top 1", 50_000), ("-e soft-instructions,soft-branches", 500_000)],
)
def test_signals_at_any_instruction_lose_and_double_no_call(trees, options, rounds):
    gates, output = trees(f"--in signals {options}", "signals", rounds=rounds)
    root = gates["signals"].tree
    check_mixture(at(root, "mixture"), rounds)
    signals = [node for node in nodes(root) if node.name == "[signal]"]
    handlers = [at(node, "on_alarm > in_handler") for node in signals]
    assert sum(node.calls for node in handlers) == int(output)
    if "soft" in options:
        own = {node.events["soft-instructions"].self / node.calls for node in handlers}
        leaves = [node for node in nodes(root) if node.name == "leaf"]
        assert len(own | {n.events["soft-instructions"].self / n.calls for n in leaves}) == 1


def test_jumps_out_of_calls_and_between_stacks(trees):
    rounds = 2000
    root = trees("--in jumps", "jumps", rounds=rounds, flags="-DJUMPS")[0]["jumps"].tree
    for path in (
        "leaf",
        "count_down",
        "catcher > leaf",
        "catcher > passer > thrower",
        "bare_catcher > leaf",
        "bare_catcher > passer > thrower",
    ):
        assert at(root, path).calls == rounds, path
    assert at(root, "carries > flip_carry").calls == 2 * rounds
    assert not [node for node in at(root, "count_down").children if node.name == "count_down"]
    edges = Counter()
    for node in nodes(root):
        edges.update({node.name: child.calls for child in node.children if child.name == "tail"})
    assert edges == {"coroutine_body": rounds}


def test_each_gate_has_the_calls_of_its_own_spans(trees):
    gates, _ = trees("--in outer --if 'ret > 5' --in inner --if 'ret < 8'", "nested")
    assert (gates["inner"].tree.calls, at(gates["inner"].tree, "leaf").calls) == (8, 36)
    assert at(gates["outer"].tree, "inner > leaf").calls == 7 + 8 + 9 + 10
    assert at(gates["outer"].tree, "tail > leaf").calls == gates["outer"].tree.calls == 4
    paused = trees("--in outer --not-in inner", "nested")[0]["outer"].tree
    assert not at(paused, "inner").children and at(paused, "tail > leaf").calls == 10
    (switched,) = trees("--on inner --off tail", "nested")[0].values()
    assert at(switched.tree, "inner > leaf").calls == 55 and not at(switched.tree, "tail").children


def test_soft_counts_of_a_node_are_those_of_its_function_gated_alone(gateprof, trees, workload):
    events = "-e soft-instructions,soft-branches"
    root = trees(f"--in outer {events}", "nested")[0]["outer"].tree
    target = workload("call_flows", "nested")
    for node in root, at(root, "inner"), at(root, "tail"):
        alone = gateprof("stat --json --in", node.name, events, "--", target)
        (gate,) = parse_json(alone.check().stderr).gates
        for event in "soft-instructions", "soft-branches":
            assert node.events[event].total == gate.events[event].total, node.name


def test_sampled_times_are_within_their_uncertainty(trees):
    gates, output = trees("--in shares", "shares", rounds=500_000)
    root = gates["shares"].tree
    one, four = (at(root, name).events["task-clock"] for name in ("one_part", "four_parts"))
    assert four.total + 2 * four.uncertainty > 2 * (one.total - 2 * one.uncertainty)
    assert root.events.duration_time.total < 1.05 * int(output)
    assert root.events.duration_time.total == pytest.approx(
        gates["shares"].events.duration_time.total, abs=root.events.duration_time.uncertainty
    )


def test_the_flight_recorder_has_the_order_and_marks_an_overrun(trees):
    (span,) = trees("--in mixture --top 1", "mixture", rounds=3)[0]["mixture"].top
    calls = [call[:2] for call in calls_in_order(span)]
    one_round = [(1, "leaf"), (1, "tail"), (2, "leaf"), (1, "leaf")]
    one_round += [(1, "recurse"), (2, "recurse"), (3, "recurse"), (4, "leaf")]
    assert calls[:8] == calls[-16:-8] == calls[-8:] == one_round and not span.calls.overran
    assert (2, "syscall:getppid") in calls
    rounds = 140_000
    (span,) = trees("--in mixture --top 1", "mixture", rounds=rounds)[0]["mixture"].top
    assert span.calls.overran
    assert len(span.calls.order) + span.calls.lost == pytest.approx(8 * rounds, rel=0.02)


def test_a_budget_leaves_out_whole_spans_or_the_end_of_one(trees):
    root = trees("--in mixture --budget 1%", "mixture", rounds=20_000_000)[0]["mixture"].tree
    assert root.calls == at(root, LEFT_OUT).calls == 1 and "calls_reason" not in root
    assert at(root, "tail").calls < 20_000_000 and "--budget" in at(root, "tail").calls_reason
    root = trees("--in mixture --budget 5%", "mixture", rounds=100, spans=50_000)[0]["mixture"].tree
    tail = at(root, "tail")
    assert root.calls == 50_000 and "--budget" in tail.calls_reason
    # Up to a tenth of the spans that it is scaled up from may lack their end.
    assert tail.calls == pytest.approx(100 * 50_000, rel=0.1) or at(root, LEFT_OUT).calls


@pytest.mark.parametrize("options", ["--budget 25%", "--budget 40% -e soft-instructions"])
def test_a_budget_takes_the_probes_out_of_hot_leaves(gateprof, trees, options):
    """The budget must repay the first translations, about 1%, yet not cover all calls."""
    gates, _ = trees(f"--in mixture {options}", "mixture", rounds=2000, spans=40_000)
    root = gates["mixture"].tree
    assert {node.name for node in nodes(root) if node.get("lost_probes")} == {"leaf"}
    assert "probes out" in at(root, "tail > leaf").calls_reason
    # It is called directly, through a pointer and by a jump, and the calls around it go on.
    for path in "recurse > recurse > recurse", "tail > leaf":
        assert at(root, path).calls == pytest.approx(at(root, "tail").calls, rel=0.01)
    assert at(root, "leaf").calls == pytest.approx(2 * at(root, "tail").calls, rel=0.5)
    others = {node.name for node in root.children} - {"_dl_fixup", LEFT_OUT}
    assert others == {"leaf", "tail", "recurse", "getppid"}
    table = " ".join(gateprof("merge --table tree.json").check().stdout.split())
    assert "took the probes out of leaf" in table


def test_inlined_calls_that_hold_a_call_are_nodes(trees):
    root = trees("--in host", "inlined", rounds=6000)[0]["host"].tree
    assert {node.name for node in root.children} == {"inlined_outer", "leaf"}
    assert at(root, "leaf").calls == 6000 and at(root, "inlined_outer").inlined
    for path in "inlined_outer", "inlined_outer > leaf", "inlined_outer > inlined_inner":
        assert at(root, path).calls == 3000, path
    assert at(root, "inlined_outer > inlined_inner > tail > leaf").calls == 1000
