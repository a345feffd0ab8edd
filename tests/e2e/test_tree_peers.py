"""`tree` counts the calls that Callgrind counts, in the order that the compiler's hooks see."""

import re
from collections import Counter

import pytest
from harness.program import parse_json
from harness.trees import callgrind_calls, calls_in_order, nodes

pytestmark = pytest.mark.needs("x86_64")

PROGRAMS = [
    pytest.param("libraries", "-l:libsqlite3.a -lm -Wl,-z,now", 1000, id="sqlite"),
    pytest.param("libraries", "-DZSTD -l:libzstd.a -Wl,-z,now", 150, id="zstd"),
    pytest.param("word_counts", "", 40, id="rust", marks=pytest.mark.needs("tool:rustc")),
]
LIBRARY = "[a library]"


def measure(gateprof, *words):
    gateprof("tree --json -o tree.json", *words).check()
    return parse_json((gateprof.cwd / "tree.json").read_text()).gates[0]


def plain(name):
    """Without what the compiler adds to a clone, and what the two tools spell differently."""
    return re.sub(r"(\.(isra|constprop|part|cold|llvm|lto_priv)(\.\d+)?)+$", "", name)


def aliases_in(machine, program):
    """For each name, one that stands for all that share code with it, as merged functions do."""
    by_address, groups = {}, {}
    for line in machine.run("nm -C --defined-only", [program]).check().stdout.splitlines():
        address, _, name = line.split(" ", 2)
        # Callgrind calls a function by its address if its symbol has no type.
        by_address.setdefault(address, {f"0x{address}"}).add(plain(name))
    for names in by_address.values():
        group = names.union(*(groups.get(name, ()) for name in names))
        groups.update(dict.fromkeys(group, group))
    return {name: max(group) for name, group in groups.items()}


def own_edges(calls, program, aliases):
    """The calls that the program's functions make. Libraries choose other code under Callgrind."""
    counts = Counter()
    for ((caller_object, caller), (callee_object, callee)), count in calls:
        # Callgrind takes a jump to a function's cold part for a call.
        if caller_object == program and not re.search(r"\.cold(\.\d+)?$", callee):
            edge = plain(caller), plain(callee) if callee_object == program else LIBRARY
            counts[tuple(aliases.get(name, name) for name in edge)] += count or 0
    return counts


# Of callees.cc, in a run that loads its plugin: 20 calls of batch() with `depth` 3.
EDGES = {
    ("main", "work"): 1,
    ("main", "load"): 1,
    ("load", "plugin"): 1,
    ("plugin", "leaf"): 2,
    ("work", "batch"): 20,
    ("batch", "leaf"): 100,
    ("batch", "Square::draw"): 60,
    ("Square::draw", "leaf"): 60,
    **{("batch", name): 20 for name in "tail tail_by_pointer tail_to_library".split()},
    **{("batch", name): 20 for name in "recurse catcher cramped touch".split()},
    ("batch", "doze"): 2,
    ("tail", "leaf"): 20,
    ("tail_by_pointer", "leaf"): 20,
    ("tail_to_library", "getppid"): 20,
    ("recurse", "recurse"): 40,
    ("recurse", "leaf"): 60,
    ("catcher", "passer"): 20,
    ("catcher", "leaf"): 20,
    ("passer", "thrower"): 20,
    ("thrower", "__cxa_throw"): 20,
}


@pytest.mark.parametrize("stripped", [False, True], ids=["named", "nameless"])
def test_every_edge_is_as_constructed(machine, gateprof, workload, stripped):
    program = workload.build("callees", private=True)
    plugin = workload.build("callees", flags="-DPLUGIN -shared -fPIC", output="libcallees.so")
    symbols = machine.run("nm -C --defined-only", program).check().stdout.splitlines()
    names = {
        f"callees:{int(address, 16):#x}": name.split("(")[0]
        for address, _, name in (line.split(" ", 2) for line in symbols)
        if "[clone" not in name and ".cold" not in name
    }
    if stripped:
        machine.run("strip", program).check()
    known = {name for edge in EDGES for name in edge}
    counts = Counter()
    for node in nodes(measure(gateprof, "--", program, plugin).tree):
        for child in node.children:
            edge = names.get(node.name, node.name), names.get(child.name, child.name)
            if set(edge) <= known:
                counts[edge] += child.calls
                assert (child.name in names) == (stripped and child.object == str(program))
    assert counts == EDGES


@pytest.mark.parametrize(
    "flags", ["-l:libsqlite3.a -lm -Wl,-z,now", "-DZSTD -l:libzstd.a -Wl,-z,now"]
)
def test_functions_are_found_without_unwinding_rules(machine, gateprof, workload, flags):
    (program,) = workload("libraries", flags=flags)
    copy = gateprof.cwd / "stripped"
    found = []
    for removed in "", "-R .eh_frame -R .eh_frame_hdr":
        machine.run(f"strip {removed} -o", [copy], [program]).check()
        counts = Counter()
        for node in nodes(measure(gateprof, "--", [copy]).tree):
            assert node.name != "[unknown code]"
            for child in node.children:
                if child.name.startswith("stripped:"):
                    counts[node.name, child.name] += child.calls
        found.append(counts)
    assert found[0] == found[1] and len(found[0]) > 100


@pytest.mark.needs("tool:go", "tool:callgrind_annotate")
def test_other_viewers_show_each_functions_total(machine, gateprof, workload):
    root = measure(gateprof, "--in walk -e soft-instructions --", workload("call_order")).tree
    ours = Counter()
    for node in nodes(root):
        ours[node.name] += node.events["soft-instructions"].self
    for output in "tree.callgrind", "tree.pb.gz":
        gateprof("export -o", output, "tree.json").check()
    readers = {
        "callgrind_annotate --threshold=100 --show=soft_instructions tree.callgrind": (
            r"^ *([\d,]+) \(.*%\)  \S*?:(\S+)"
        ),
        "go tool pprof -top -nodefraction=0 -sample_index=soft-instructions tree.pb.gz": (
            r"^ *(\d+) +\S+% +\S+% +\d+ +\S+% +(\S+)"
        ),
    }
    for command, row in readers.items():
        text = machine.start(command, cwd=gateprof.cwd).wait().check().stdout
        theirs = Counter()
        for count, name in re.findall(row, text, re.M):
            theirs[name] += int(count.replace(",", ""))
        for name in "walk", "choose", "twice", "tail", "catcher", "leaf", "__cxa_throw":
            assert theirs[name] == ours[name] > 0, (name, text)


@pytest.mark.needs("tool:valgrind")
@pytest.mark.parametrize("source, flags, fewest_edges", PROGRAMS)
def test_edges_equal_callgrinds(machine, gateprof, workload, source, flags, fewest_edges):
    (program,) = workload(source, flags=flags)
    callgrind = "valgrind --tool=callgrind --zero-before=work --dump-after=work"
    machine.start(callgrind, "--callgrind-out-file=out", [program], cwd=gateprof.cwd).wait().check()
    aliases = aliases_in(machine, program)
    dump = (gateprof.cwd / "out.1").read_text()
    theirs = own_edges(callgrind_calls(dump).items(), program, aliases)
    root = measure(gateprof, "--in work --", [program]).tree
    calls = (
        (((node.object, node.name), (child.object, child.name)), child.calls)
        for node in nodes(root)
        for child in node.children
        if not child.get("system_call") and not child.get("inlined")
    )
    ours = own_edges(calls, program, aliases)
    theirs = Counter({edge: count for edge, count in theirs.items() if edge[1] != "work"})
    # Callgrind takes a jump back to a function's start for a call too, and we for a loop.
    loops = [edge for edge in theirs - ours if edge[0] == edge[1]]
    assert len(loops) <= 1
    for edge in loops:
        theirs[edge] = ours[edge]
    assert {edge: (ours[edge], theirs[edge]) for edge in (ours - theirs) + (theirs - ours)} == {}
    assert len(ours) >= fewest_edges


@pytest.mark.parametrize("seed", [1, 2])
def test_the_order_of_calls_is_the_compilers(machine, gateprof, workload, seed):
    hooks = "-DWITNESS -finstrument-functions -rdynamic"
    lines = machine.run(workload("call_order", flags=hooks, seed=seed)).check().stdout.splitlines()
    expected = [(int(depth), name) for depth, name in map(str.split, lines[1:])]
    (span,) = measure(gateprof, "--in walk --top 1 --", workload("call_order", seed=seed)).top
    own = {name for _, name in expected}
    assert len(expected) > 300 and len(own) == 7 and not span.calls.overran
    assert [call[:2] for call in calls_in_order(span) if call[1] in own] == expected
