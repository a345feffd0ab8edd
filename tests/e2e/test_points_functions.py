"""Function points, in every kind of binary and by every kind of name."""

import pytest

from harness.workload import find_source

CALLS = 60  # of each function in shapes.c
SHAPES = "plain dispatch threaded maybe_tail spin half_cold specialised chosen twin".split()
BUILDS = {
    "pie": ("gcc", ""),
    "fixed": ("gcc", "-no-pie -fno-pie"),
    "static": ("gcc", "-static"),
    "unoptimised": ("gcc", "-O0"),
    "endbr-lto": ("gcc", "-fcf-protection -flto -fno-plt"),
    "clang-lld": ("clang", "-Os -fuse-ld=lld"),
    "clang-block-sections": ("clang", "-fbasic-block-sections=all"),
}


def gates(names):
    return [word for name in names for word in ("--in", name)]


def spans(result):
    assert all(gate.unclosed == gate.missed == 0 for gate in result.gates), result.gates
    return {gate.name: gate.spans for gate in result.gates}


def check_spans(stat, engine, expected, command):
    result = stat(engine, ["-e", "page-faults", *gates(expected)], command)
    assert spans(result) == expected
    return result


def check_shapes(stat, command):
    result = check_spans(stat, "kernel", dict.fromkeys(SHAPES, CALLS), command)
    assert result.run.stdout == "done\n"
    # The calls that end in a tail call or in a cold part take their faults there.
    for name, least, most in ("dispatch", 0, 2), ("maybe_tail", 0, 2), ("half_cold", 0, 1):
        faults = result.gate(name).events["page-faults"].per_span
        assert (faults.min, faults.p90) == (least, most), name


@pytest.mark.needs("root", "x86_64")
@pytest.mark.parametrize("build", BUILDS)
def test_each_call_is_one_span_whatever_the_shape(stat, workload, build):
    cc, flags = BUILDS[build]
    check_shapes(stat, workload("shapes", cc=cc, flags=flags))


@pytest.mark.needs("arm64")
def test_each_call_is_one_span_on_arm64(stat, workload):
    check_shapes(stat, workload("shapes"))


@pytest.mark.needs("root")
def test_statics_of_one_name_share_a_gate_and_aliases_a_function(stat, workload):
    twin = find_source("shapes_twin")
    expected = {"twin": 2 * CALLS, "also_plain": CALLS, "plain": CALLS}
    check_spans(stat, "auto", expected, workload("shapes", flags=[twin]))


@pytest.mark.needs("root")
def test_a_glob_makes_one_gate_for_each_function(stat, workload):
    result = stat("auto", "--in 'shapes:*plain' --in 'shapes:sp*'", workload("shapes"))
    assert spans(result) == {"plain": CALLS, "spin": CALLS, "specialised": CALLS}


@pytest.mark.needs("root")
def test_cxx_names_as_written(stat, workload):
    expected = {
        "shop::Cart::Cart": 1,
        "shop::Cart::~Cart": 1,
        "shop::Cart::add": 5,
        "Cart::add(const char *)": 3,
        "shop::Cart::operator*": 4,
        "shop::Cart::operator*=": 6,
        "shop::Cart::operator[]": 7,
        "shop::Cart::operator()": 7,
        "shop::Cart::operator<": 7,
        "shop::twice": 17,
        "shop::twice<long>": 9,
        "label": 10,
        "shop::hidden": 11,
        "shop::folded": 11,
        "Cart::bump": 12,
        "write": 1,  # libc's, and not shop::Cart::write
    }
    check_spans(stat, "auto", expected, workload("cxx_names"))


@pytest.mark.needs("root")
@pytest.mark.parametrize("flags", ["", "-Csymbol-mangling-version=v0"])
def test_rust_names_as_written(stat, workload, flags):
    expected = {
        "rust_names::shop::Cart::add": 9,
        "Cart::price": 4,
        "<rust_names::shop::Cart as rust_names::shop::Priced>::price": 4,
        "shop::twice": 10,
        "folded": 6,
    }
    check_spans(stat, "auto", expected, workload("rust_names", flags=flags))


@pytest.mark.needs("root")
@pytest.mark.parametrize("flags", ["", "'-ldflags=-s -w'"])
def test_go_names_as_written_and_a_growing_stack_enters_once(stat, workload, flags):
    expected = {"main.(*Cart).Add": 3, "main.Cart.Total": 4, "main.twice": 8, "main.roomy": 5}
    check_spans(stat, "auto", expected, workload("go_names", flags=flags))


@pytest.mark.needs("root")
@pytest.mark.guests("arm64")
def test_ifuncs_and_versions_of_libc(stat, workload):
    expected = {f"strings > {name}": 100 for name in ("strlen", "memcpy", "memset")}
    expected["paths > realpath"] = 3
    check_spans(stat, "kernel", expected, workload("strings"))


@pytest.mark.needs("root", "x86_64")
def test_one_version_can_be_named(stat, workload):
    check_spans(stat, "auto", {"realpath@GLIBC_2.2.5": 1}, workload("strings"))


@pytest.mark.needs("root")
def test_a_stripped_function_is_gated_by_its_address(stat, workload, machine):
    program = workload.build("shapes", private=True)
    symbols = machine.run("nm", program).stdout.split()
    address = symbols[symbols.index("half_cold") - 2]
    machine.run("strip", program).check()
    check_spans(stat, "auto", {f"shapes:0x{address}": CALLS}, program)


@pytest.mark.needs("root")
@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_arguments_are_the_sources_even_in_a_clone(stat, workload, cc):
    flags = (
        "--in specialised --if 'arg0 == 7 && arg1 < 10' "
        "--in typed --if 'arg0 == -3 && arg1 == 4000000000'"
    )
    result = stat("auto", flags, workload("shapes", cc=cc))
    assert spans(result) == {"specialised": 10, "typed": CALLS}


@pytest.mark.needs("root", "x86_64")
def test_a_signal_handler_may_end_in_a_tail_call(stat, workload, tmp_path):
    source = tmp_path / "signals.c"
    source.write_text(
        """#include "workload.h"
        GATED void handler(int number) { getppid(); }
        int main(void) { signal(SIGUSR1, handler); for (int i = 0; i < 9; i++) raise(SIGUSR1); }
        """
    )
    check_spans(stat, "kernel", {"handler": 9}, workload.build(source))


@pytest.mark.needs("x86_64")
def test_a_symbol_that_starts_inside_a_frame_is_no_function(gateprof, workload, tmp_path):
    source = tmp_path / "halves.c"
    source.write_text(
        r"""__asm__(".text; .type head, @function; .type rest, @function\n"
            "head: .cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; jmp rest; .cfi_endproc\n"
            "rest: .cfi_startproc; .cfi_def_cfa_offset 16; xor %eax, %eax; pop %rbx\n"
            ".cfi_def_cfa_offset 8; ret; .cfi_endproc");
        int head(void);
        int main(void) { return head(); }
        """
    )
    refused = gateprof("stat --in rest --", workload.build(source)).check(125)
    assert "no call starts there" in refused.stderr
