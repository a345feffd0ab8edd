"""Finding points, their debug information and their libraries; and saying why not."""

import re

import pytest


def listed(gateprof, *arguments, **options):
    """{point: (kind, address)}"""
    lines = gateprof("list points", *arguments, **options).check().stdout.splitlines()
    rows = (re.match(r"(.*?)  +(\w+)  +(0x\w+)", line).groups() for line in lines)
    return {name: (kind, int(address, 16)) for name, kind, address in rows}


def refusal(gateprof, point, program, flag="--in"):
    closing = ["--off", "main%return"] if flag == "--on" else []
    run = gateprof("stat", [flag, point, *closing], "--", program).check(125)
    assert run.stdout == "", "the target ran"
    return run.stderr


@pytest.fixture
def split(workload, machine, tmp_path):
    """A stripped program, and its debug file."""
    program, debug = workload.build("regions", private=True), tmp_path / "regions.debug"
    machine.run("objcopy --only-keep-debug --compress-debug-sections", program, debug).check()
    machine.run("strip", program).check()
    return program, debug


def test_a_library_lists_what_nm_does(gateprof, machine):
    path = machine.run("gcc -print-file-name=libsqlite3.so").stdout.strip()
    symbols = map(str.split, machine.run("nm -D --defined-only", path).stdout.splitlines())
    exported = {int(address, 16) for address, kind, name in symbols if kind == "T" and "3_" in name}
    points = listed(gateprof, "libsqlite3 '*3_*'")
    assert {address for kind, address in points.values()} == exported
    assert points["sqlite3_step"][0] == "function"


def test_every_kind_of_point_is_listed(gateprof, workload, machine):
    program = workload.build("regions")
    points = listed(gateprof, program)
    notes = machine.run("readelf -n", program).stdout
    close = int(re.search(r"Name: close\s+Location: (\w+)", notes)[1], 16)
    assert points["usdt:shop:close"] == ("usdt", close)
    assert [points[name][0] for name in ("steps", "folded", "marker:part")] == [
        "function",
        "inlined",
        "marker",
    ]
    assert listed(gateprof, "libc strlen")["strlen"][0] == "ifunc"


@pytest.mark.needs("root")
def test_kernel_functions_are_listed(gateprof, machine):
    address = re.search(r"(\w+) T vfs_read\n", machine.read("/proc/kallsyms"))[1]
    points = listed(gateprof, "kernel vfs_read")
    assert points == {"kernel:vfs_read": ("function", int(address, 16))}


def test_a_debug_link_is_followed_unless_it_is_stale(gateprof, workload, machine, split):
    program, debug = split
    machine.run(f"objcopy --add-gnu-debuglink={debug}", program).check()
    assert listed(gateprof, program, "folded")["folded"][0] == "inlined"
    debug.write_bytes(workload.build("regions", flags="-O1").read_bytes())
    assert "stripped" in gateprof("list points", program, "steps").check(125).stderr


def test_the_small_symbol_table_of_a_stripped_file_is_read(gateprof, machine, split):
    program, debug = split
    machine.run("xz", debug).check()
    machine.run(f"objcopy --add-section .gnu_debugdata={debug}.xz", program).check()
    assert "steps" in listed(gateprof, program)


@pytest.mark.needs("root")
@pytest.mark.parametrize("tags", ["--enable-new-dtags", "--disable-new-dtags"])
def test_a_library_is_found_beside_a_program_behind_a_link(stat, machine, tmp_path, tags):
    home = tmp_path / "an app"
    (home / "lib").mkdir(parents=True)
    (home / "x.c").write_text("void in_library(void) {}")
    (home / "main.c").write_text("void in_library(void); int main(void) { in_library(); }")
    machine.run("gcc -shared -fPIC x.c -o lib/libx.so", cwd=home).check()
    machine.run(f"gcc main.c -o app -Llib -lx -Wl,{tags},-rpath,$ORIGIN/lib", cwd=home).check()
    (tmp_path / "link").symlink_to(home / "app")
    assert stat("auto", "--in in_library", tmp_path / "link").spans == 1


@pytest.mark.needs("root")
def test_each_refusal_names_its_cause_and_remedy(gateprof, workload, split):
    regions, shapes = workload.build("regions"), workload.build("shapes")
    bare = workload.build("regions", flags="-g0")
    for point, program, words in [
        ("stepz", regions, ["no function 'stepz'", "did you mean steps (regions)"]),
        ("steps", split[0], ["regions is stripped", "debug symbols"]),
        ("folded", bare, ["inlined", "rebuild it with -g"]),
        ("vanishes", regions, ["was inlined", "noinline"]),
        ("stock", regions, ["is a variable", "watch:stock"]),
        ("regions.c:1", regions, ["has no code", "the nearest with code"]),
        ("regions.c:33", bare, ["no debug information", "-g"]),
        ("marker:pars", regions, ["did you mean marker:part"]),
        ("half_cold.cold", shapes, ["no call starts there"]),
        ("reset", workload.build("cxx_names"), ["shop::Cart::reset", "shop::Shelf::reset"]),
        ("gettimeofday", regions, ["vDSO"]),
    ]:
        message = refusal(gateprof, point, program)
        assert all(word in message for word in words), message


def test_a_value_of_no_one_integer_type_is_refused(gateprof, workload):
    for flags, cause in [
        ("--in Cart::add --if 'arg1 > 1'", "differ in the type of this argument"),
        ("--in shop::Cart::weight --if 'ret & 1'", "an integer is needed"),
    ]:
        assert cause in gateprof("stat", flags, "--", workload("cxx_names")).check(125).stderr


@pytest.mark.needs("root", "x86_64")
def test_an_offset_must_start_an_instruction_that_can_be_probed(gateprof, workload, tmp_path):
    source = tmp_path / "atomic.c"
    source.write_text(
        '__asm__(".globl f; .type f, @function; f: mov $1, %eax; lock incl (%rdi); ret;'
        '.size f, . - f"); void f(int *); int main(void) { int n = 0; f(&n); }'
    )
    program = workload.build(source)
    assert "+0x0 and +0x5" in refusal(gateprof, "f+2", program, "--on")
    assert "is at +0x8" in refusal(gateprof, "f+5", program, "--on")
    assert "past the end" in refusal(gateprof, "f+9", program, "--on")


def test_what_is_no_object_is_refused(gateprof, workload, tmp_path):
    (tmp_path / "script").write_text("#!/bin/sh\n")
    (tmp_path / "cut").write_bytes(workload.build("regions").read_bytes()[:3000])
    for name, cause in ("script", "not an ELF"), ("./", "directory"), ("absent", "no file here"):
        assert cause in gateprof("list points", name).check(125).stderr
    gateprof("list points cut steps").check(125)
