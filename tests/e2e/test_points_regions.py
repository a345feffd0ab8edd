"""Lines, inlined copies, markers and USDT probes. regions.c runs each function 20 times."""

import re

import pytest

from harness.workload import find_source

SOURCE = find_source("regions")
BUILDS = [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O2")]

pytestmark = pytest.mark.needs("root")


def line(comment):
    lines = SOURCE.read_text().splitlines()
    return next(n for n, text in enumerate(lines, 1) if f"/* {comment} */" in text)


def lines(first, last=None):
    return f"regions.c:{line(first)}" + (f"-{line(last)}" if last else "")


def measured(gate):
    """The number of spans, and the faults that each took."""
    assert gate.unclosed == gate.missed == 0
    return gate.spans, gate.events["page-faults"].per_span.p50


def check_ranges(stat, command):
    expected = {
        lines("first", "last"): (20, 10),
        lines("loop", "loop ends"): (20, 16),
        lines("body"): (80, 1),
        lines("call of folded"): (80, 3),
        lines("in folded"): (90, 3),
        "folded": (90, 3),
        "weigh": (60, 2),
    }
    result = stat("auto", ["-e", "page-faults", *(f"--in={name}" for name in expected)], command)
    assert {gate.name: measured(gate) for gate in result.gates} == expected
    assert "scattered" not in str(result)


@pytest.mark.parametrize("cc,flags", BUILDS)
def test_each_pass_through_a_range_or_an_inlined_copy_is_one_span(stat, workload, cc, flags):
    check_ranges(stat, workload("regions", cc=cc, flags=flags))


@pytest.mark.needs("arm64")
def test_ranges_on_arm64(stat, workload):
    check_ranges(stat, workload("regions"))


@pytest.mark.parametrize("cc,flags", BUILDS)
def test_lines_switch_a_gate(stat, workload, cc, flags):
    switches = f"-e page-faults --on {lines('first')} --off {lines('after')}"
    assert measured(stat("auto", switches, workload("regions", cc=cc, flags=flags))) == (20, 10)


def test_a_scattered_range_says_so(gateprof, workload):
    run = gateprof("stat --in", lines("scattered"), "--", workload("regions")).check()
    assert "scattered its code within mixed" in run.stderr


def test_an_inlined_copy_has_its_arguments(stat, workload):
    flags = "--in folded --if 'arg0 == 3' --name three --in folded --if 'arg0 != 3' --name other"
    result = stat("auto", flags, workload("regions"))
    assert (result.gate("three").spans, result.gate("other").spans) == (90, 0)


def test_instructions_switch_a_gate(stat, workload, machine):
    program = workload.build("regions")
    listing = machine.run("objdump --disassemble=steps", program).stdout
    start = int(re.search(r"(\w+) <steps>:", listing)[1], 16)
    first, second = re.findall(r"(\w+):.*<touch>", listing)[:2]
    flags = f"-e page-faults --on steps+{int(first, 16) - start} --off regions:0x{second}"
    assert measured(stat("auto", flags, program)) == (20, 1)


@pytest.mark.guests("6.1", "arm64")
def test_markers(stat, workload, engine):
    flags = ["-e", "page-faults", "--in", "marker:part", "--in", 'marker:100? "busy"']
    part, busy = stat(engine, flags, workload("regions", flags="-s")).gates
    assert measured(part) == (20, 4)
    assert (busy.spans, busy.events["page-faults"].per_span.p90) == (20, 5)


@pytest.mark.parametrize("cc", ["g++", "clang++"])
def test_markers_in_inline_cxx_functions(stat, workload, tmp_path, cc):
    header = """#include <gateprof/marker.h>
        template <typename T> __attribute__((noinline)) void f() { GP_BEGIN("m"); GP_END("m"); }
    """
    (tmp_path / "a.cc").write_text(header + "void g(); int main() { f<int>(); g(); }")
    (tmp_path / "b.cc").write_text(header + "void g() { f<int>(); f<char>(); }")
    flags = [tmp_path / "b.cc", "-Wall", "-pedantic", "-Werror", "-Wl,--gc-sections"]
    program = workload.build(tmp_path / "a.cc", cc=cc, flags=flags)
    assert stat("auto", "--in marker:m", program).spans == 3


@pytest.mark.guests("arm64")
@pytest.mark.parametrize("flags", ["-O0", "-O2"])
def test_every_site_of_a_usdt_probe_fires_once_its_semaphore_is_raised(stat, workload, flags):
    switches = "--on usdt:shop:open --off usdt:shop:close"
    chosen = f"{switches} --if 'arg0 < -9 && arg1 == 42 && arg2 == 77' --name chosen"
    result = stat("auto", f"-e page-faults {switches} {chosen}", workload("regions", flags=flags))
    assert [measured(gate) for gate in result.gates] == [(20, 6), (5, 6)]


def test_points_that_share_an_instruction_fire_in_order(stat, workload, engine):
    gates = "--in step --on step --off step%return --on step%return --off touch --in forward"
    result = stat(engine, f"-e page-faults {gates}", workload("copies"))
    inside, switched, after, lone = result.gates
    assert measured(inside) == measured(switched) == (35, 2)
    assert after.spans == 35
    assert measured(lone) == (10, 0)
