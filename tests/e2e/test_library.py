"""libgateprof, as a user of an installed tree sees it."""

import re

import pytest

from harness import ROOT
from harness.installed import exported_symbols, installed_tree, output
from harness.program import Result, parse_json

either_user = pytest.mark.parametrize("unprivileged", [False, True], ids=["caller", "nobody"])


@pytest.fixture
def tree(scratch):
    return installed_tree(scratch)


@pytest.fixture
def regions(tree, machine):
    program = tree.compile(ROOT / "tests/workloads/self_regions.c", "-D_GNU_SOURCE", "-pthread")

    def run(*arguments, **options):
        return machine.run(program, list(arguments), **options)

    return run


def result_of(run):
    return Result(parse_json(run.check().stdout))


def example(tree, name):
    return tree.compile(tree.find(f"examples/{name}.c"))


@pytest.mark.parametrize("compiler", ["gcc -xc -std=c99", "g++ -xc++ -std=c++11"])
def test_each_header_compiles_alone(tree, compiler):
    assert [h.name for h in tree.headers] == sorted(h.name for h in ROOT.glob("include/gateprof/*"))
    include = tree.headers[0].parents[1]
    for header in tree.headers:
        source = f"#include <gateprof/{header.name}>\n" * 2 + "int main(void) { return 0; }\n"
        flags = "-Wall -Wextra -pedantic -Werror -fsyntax-only -".split()
        output(*compiler.split(), f"-I{include}", *flags, input=source)


def test_the_library_exports_what_its_headers_declare_and_links_from_cxx(tree, tmp_path):
    text = "".join(header.read_text() for header in tree.headers)
    declared = set(re.findall(r"^GP_API\b[^(]*?(\w+)\(", text, re.M))
    exported = dict(symbol.split("@") for symbol in exported_symbols(tree.library))
    assert set(exported) == declared
    assert all(version.startswith("GATEPROF_") for version in exported.values())
    assert "soname: [libgateprof.so.0]" in output("readelf", "-d", tree.library)

    source = "".join(f"#include <gateprof/{header.name}>\n" for header in tree.headers)
    source += "void *all[] = {" + ",".join(f"(void *){name}" for name in declared) + "};"
    source += "int main() { return !*gp_version(); }"
    output("g++", "-xc++", "-", *tree.flags, "-o", tmp_path / "all", input=source)
    output(tmp_path / "all")


@pytest.mark.parametrize("through", ["library", "program"])
def test_both_engines_work_from_an_installed_tree(tree, machine, workload, engine, through):
    target = workload("faults", calls=20, inside=5, outside=7)
    flags = f"--engine {engine.removesuffix('-user')} --in touch -e page-faults --"
    options = {"unprivileged": engine == "inline-user", "cwd": "/"}
    if through == "library":
        printed = machine.run(example(tree, "stat"), flags, target, **options).check().stdout
        assert "touch: 20 spans\n" in printed
        assert "page-faults: total 100, median 5\n" in printed
    else:
        run = machine.run(tree.program, "stat --json", flags, target, **options).check()
        gate = Result(parse_json(run.stderr))
        assert (gate.spans, gate.events["page-faults"].total) == (20, 100)


def test_the_example_reads_a_recording(tree, machine, gateprof, workload, tmp_path):
    gateprof("record -e page-faults:u -c 1 --", workload("faults", calls=3, inside=40)).check()
    run = machine.run(example(tree, "samples"), tmp_path / "perf.data", "touch").check()
    assert re.fullmatch(r"120 of \d+ samples are in or under touch\n", run.stdout)


def test_the_example_measures_a_region(tree, machine):
    run = machine.run(example(tree, "region"), unprivileged=True).check()
    assert run.stdout.startswith("touch: 800 page faults, 8 a span\n")


@either_user
def test_regions_nest_overlap_and_recurse(regions, unprivileged):
    result = result_of(regions("page-faults", unprivileged=unprivileged))
    expected = {
        "outer": (50, 0, 350),
        "inner": (50, 0, 250),
        "empty": (50, 0, 0),
        "recursive": (1, 0, 4),
        "first": (1, 0, 11),
        "second": (1, 0, 110),
        "open": (0, 1, 3),
    }
    for name, figures in expected.items():
        gate = result.gate(name)
        assert (gate.spans, gate.unclosed, gate.events["page-faults"].total) == figures, name
    per_span = result.gate("inner").events["page-faults"].per_span
    assert (per_span.min, per_span.max) == (5, 5)


@either_user
def test_a_region_that_sleeps_is_off_its_cpu(regions, unprivileged):
    events = result_of(regions(unprivileged=unprivileged)).gate("sleeps").events
    assert events["context-switches"].total >= 3
    assert events["duration_time"].total >= 60e6
    assert 0 < events["task-clock"].total <= events["duration_time"].total - 50e6
    assert events["cycles"].total or events["cycles"].reason


@pytest.mark.needs("root")
def test_a_regions_own_system_calls_are_taken_off(regions):
    """Each reading of the counters is a read(), which this event sees."""
    event = "syscalls:sys_enter_read"
    result = result_of(regions(event))
    assert result.gate("reads").events[event].total == 3
    outer = result.gate("outer").events[event]
    assert outer.total == 0 < outer.raw


@pytest.mark.needs("exact-counters")
@pytest.mark.cpus("zen")
def test_a_regions_own_instructions_are_taken_off(machine, workload):
    if machine.cpu:
        machine.model("zen", read_cost=200)
    linking = f"-L{machine.build} -lgateprof -Wl,-rpath,{machine.build},--allow-shlib-undefined"
    result = result_of(machine.run(workload("self_regions", "instructions:u", flags=linking)))
    empty = result.gate("empty").events["instructions:u"]
    # What is left is the workload's look at errno, and its call of getpagesize().
    assert empty.per_span.p50 == empty.per_span.min < 40 < empty.raw / 50 - 100


def test_a_span_in_another_thread_or_process_is_missed(regions):
    gate = result_of(regions("page-faults", "foreign"))
    assert (gate.spans, gate.missed) == (0, 1)


@pytest.mark.parametrize(
    "events, cause",
    [("page-fault", "page-faults"), ("faults/name=a/,cs/on=a/,cs/off=a/", "no meaning here")],
)
def test_a_region_refuses_events_that_it_cannot_count(regions, events, cause):
    assert cause in regions(events).check(125).stderr


def test_a_regions_result_is_a_result_like_any_other(regions, gateprof, tmp_path):
    (tmp_path / "one.json").write_text(regions("page-faults").check().stdout)
    both = result_of(gateprof("merge --json one.json one.json"))
    assert both.gate("inner").events["page-faults"].total == 500
