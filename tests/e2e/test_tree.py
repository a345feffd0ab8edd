"""`tree` counts every edge exactly, and its results serve the other commands."""

import re
from collections import Counter

import pytest
from harness.program import parse_json
from harness.trees import at, nodes

pytestmark = pytest.mark.needs("x86_64")

# In one call of batch().
PATHS = {
    "leaf": 5,
    "Square::draw": 3,
    "Square::draw > leaf": 3,
    "tail > leaf": 1,
    "tail_by_pointer > leaf": 1,
    "tail_to_library > getppid > syscall:getppid": 1,
    "recurse > recurse > recurse > leaf": 1,
    "recurse > leaf": 1,
    "catcher > passer > thrower > __cxa_throw": 1,
    "catcher > leaf": 1,
    "touch": 1,
    "cramped": 1,
}


@pytest.fixture
def tree(gateprof, tmp_path):
    def run(*words, output="tree.json", **options):
        gateprof("tree --json -o", output, *words, **options).check()
        return parse_json((tmp_path / output).read_text()).gates[0]

    return run


def edges(root):
    counts = Counter()
    for node in nodes(root):
        for child in node.children:
            counts[node.name, child.name] += child.calls or 0
    return counts


def callgrind_edges(text):
    names, counts, current = {}, Counter(), {}
    for line in text.splitlines():
        if named := re.fullmatch(r"(c?fn)=\((\d+)\) ?(.*)", line):
            current[named[1]] = names.setdefault(named[2], re.sub(r"'\d+$|\(.*", "", named[3]))
        elif line.startswith("calls="):
            counts[current["fn"], current["cfn"]] += int(line[6:].split()[0])
    return counts


def check_batches(root, batches):
    assert root.calls == batches and "calls_reason" not in root
    assert {path: at(root, path).calls / batches for path in PATHS} == PATHS


@pytest.mark.engines("inline-user")
def test_each_kind_of_call_is_counted(tree, workload, engine):
    gate = tree("--in batch -e page-faults --", workload("callees"), engine=engine)
    check_batches(gate.tree, 20)
    assert at(gate.tree, "touch").events["page-faults"].self == pytest.approx(140, abs=2)
    doze = at(gate.tree, "doze").events.duration_time
    assert doze.total >= 40e6 > doze.self
    for node in nodes(gate.tree):
        below = sum(child.events.duration_time.total for child in node.children)
        assert node.events.duration_time.total == node.events.duration_time.self + below
    assert gate.tree.events.duration_time.total == pytest.approx(
        gate.events.duration_time.total, rel=0.05
    )


def test_a_running_process(machine, tree, workload):
    target = machine.start(workload("callees", wait=1)).wait_for("ready")
    gate = tree(f"--in batch -p {target.pid} --", workload("release", target.pid))
    target.wait().check()
    check_batches(gate.tree, 20)


def test_all_of_a_running_process(machine, tree, workload):
    target = machine.start(workload("callees", wait=1)).wait_for("ready")
    root = tree(f"-p {target.pid} --", workload("release", target.pid)).tree
    target.wait().check()
    assert (edges(root)["work", "batch"], edges(root)["batch", "leaf"]) == (20, 100)


def test_a_process_that_outlasts_the_run_has_its_time(machine, tree):
    target = machine.start("sh -c 'echo ready; while :; do sleep 0.01; done'").wait_for("ready")
    gate = tree(f"-p {target.pid} -- sleep 0.3")
    ours, roots = gate.events.duration_time, gate.tree.events.duration_time
    assert ours.total >= roots.total > 0 and ours.uncertainty >= roots.uncertainty


def test_the_whole_program_with_a_library_loaded_later(tree, workload):
    plugin = workload.build("callees", flags="-DPLUGIN -shared -fPIC", output="libcallees.so")
    counts = edges(tree("--", workload("callees", plugin)).tree)
    assert (counts["work", "batch"], counts["main", "work"]) == (20, 1)
    assert (counts["load", "plugin"], counts["plugin", "leaf"]) == (1, 2)


def test_the_whole_program_of_a_forked_child(tree, workload):
    root = tree("--", workload("call_flows", "fork")).tree
    assert root.calls == 2 and edges(root)["inner", "leaf"] == 2 * 4


def test_rejected_spans_and_deep_recursion(tree, workload):
    root = tree("--in batch --if 'arg0 < 4' --slower-than 19ms --", workload("callees", depth=5000))
    counts, spans = edges(root.tree), root.spans
    assert 2 <= spans == root.tree.calls <= 8 and counts["batch", "doze"] == 2
    assert counts["recurse", "recurse"] == 4999 * spans
    assert counts["recurse", "leaf"] == 5000 * spans


@pytest.mark.needs("tool:valgrind")
def test_edges_equal_callgrinds(machine, tree, workload, tmp_path):
    program = workload("callees")
    callgrind = "valgrind --tool=callgrind --callgrind-out-file=out"
    machine.start(callgrind, program, cwd=tmp_path).wait().check()
    theirs = callgrind_edges((tmp_path / "out").read_text())
    root = tree("--in work --", program).tree
    own = {node.name for node in nodes(root) if node.object == root.object}
    ours = {edge: calls for edge, calls in edges(root).items() if set(edge) <= own and calls}
    ours.pop(("catcher", "leaf"))  # Callgrind gives it to the cold part.
    assert len(ours) >= 15 and ours == {edge: theirs[edge] for edge in ours}


@pytest.mark.needs("tool:go", "tool:callgrind_annotate")
def test_diff_merge_and_export(machine, gateprof, tree, workload, tmp_path):
    old = tree("--in batch --", workload("callees"), output="old.json").tree
    new = tree("--in batch --depth 2 --", workload("callees", depth=1), output="new.json").tree
    assert not at(new, "catcher > passer").children and at(new, "catcher > passer").folded.calls
    gateprof("diff --fail-above calls=0% old.json old.json").check()
    failed = gateprof("diff --fail-above calls=0% new.json old.json").check(1)
    assert "batch > recurse > recurse" in failed.stdout
    check_batches(parse_json(gateprof("merge old.json old.json").check().stdout).gates[0].tree, 40)
    table = gateprof("merge --table old.json").check().stdout
    assert re.search(r"^batch +20 ", table, re.M) and len(table.splitlines()) < 50

    total = old.events.duration_time.total
    folded = gateprof("export -f folded old.json").check().stdout.splitlines()
    assert sum(int(line.split()[-1]) for line in folded) == total
    for output in "old.svg", "old.pb.gz", "old.callgrind":
        gateprof("export -o", output, "old.json").check()
    gateprof("export -o change.html old.json new.json").check()
    assert callgrind_edges((tmp_path / "old.callgrind").read_text())["batch", "leaf"] == 100
    read = machine.start("callgrind_annotate old.callgrind", cwd=tmp_path).wait().check()
    assert f"{total:,}" in read.stdout
    read = machine.start("go tool pprof -top -unit=ns old.pb.gz", cwd=tmp_path).wait().check()
    assert f"{total}ns total" in read.stdout


@pytest.mark.parametrize("option", ["--engine kernel", "--scope cpu"])
def test_what_a_tree_cannot_do_is_refused(gateprof, workload, option):
    refused = gateprof("tree --in batch", option, "--", workload("callees")).check(125)
    assert "tree" in refused.stderr
