"""report and script on perf's own recordings of known programs, held against perf script."""

import os
import re
import shutil
from pathlib import Path

import perf_file as pf
import pytest
from harness.program import parse_json

pytestmark = pytest.mark.needs("root", "tool:perf")

FAULTS = "-e page-faults:u -c 1"
DWARF = "--call-graph dwarf,4096 -m 4M"
FRAME_POINTERS = "-fno-omit-frame-pointer"
CHAIN = ["poke", "leaf", "middle", "outer", "main"]


@pytest.fixture
def record(machine, tmp_path):
    """Leaves perf.data in gateprof's working folder, and nothing in perf's cache."""

    def run(flags, command):
        output = tmp_path / "perf.data"
        machine.run("perf record -q -N --no-bpf-event -o", output, flags, "--", command).check()
        return output

    return run


def script(gateprof, flags=""):
    lines = gateprof("script --json", flags).check().stdout.splitlines()
    return [parse_json(line) for line in lines]


def report(gateprof, flags=""):
    return parse_json(gateprof("report --json", flags).check().stdout)


def stacks_of_leaf(gateprof):
    stacks = [sample.stack for sample in script(gateprof) if sample.symbol == "leaf"]
    assert len(stacks) == 100
    return stacks


def in_order(names, stack):
    frames = iter(stack)
    return all(name in frames for name in names)


@pytest.mark.parametrize(
    "flags",
    [
        "-e cpu-clock/period=100000/,page-faults/period=1/",
        "-z -e page-faults -c 1",
        "--threads -e page-faults -c 1",
        "--no-inherit -e {cpu-clock,page-faults}:S -c 100000",
    ],
)
def test_each_sample_is_as_perf_script_has_it(gateprof, machine, workload, record, flags):
    path = record(flags, workload("stacks", faults=2000))
    theirs = machine.run("perf script --ns -F tid,time,period,ip,sym -i", path).check().stdout
    expected = []
    for line in theirs.splitlines():
        tid, time, period, ip, symbol = line.split(maxsplit=4)
        time = int(re.sub(r"\D", "", time))
        expected.append((time, int(tid), int(period), f"0x{ip}", symbol == "leaf"))
    ours = [(s.time, s.tid, s.period, s.ip, s.symbol == "leaf") for s in script(gateprof)]
    assert len(ours) > 10 and sorted(ours) == sorted(expected)
    assert [sample[0] for sample in ours] == sorted(sample[0] for sample in ours)


def test_perf_can_be_piped_in(gateprof, machine, workload):
    command = 'perf record -q -N -e page-faults:u -c 1 -o - "$1" | "$2" report --json -i -'
    run = machine.run(["sh", "-c", command, "sh", workload.build("stacks"), gateprof.path])
    top = parse_json(run.check().stdout).events[0].rows[0]
    assert (top.symbol, top.samples) == ("leaf", 100)


@pytest.mark.parametrize(
    "cc, flags",
    [
        ("gcc", ""),
        ("gcc", "-static"),
        ("gcc", "-no-pie -fno-asynchronous-unwind-tables"),
        ("clang", "-fuse-ld=lld"),
    ],
)
def test_dwarf_stacks_are_whole_with_inlined_frames(gateprof, workload, record, cc, flags):
    record(f"{FAULTS} {DWARF}", workload("stacks", cc=cc, flags=flags))
    for stack in stacks_of_leaf(gateprof):
        assert stack[:6] == ["take_faults", *CHAIN] and stack[-1] == "_start"


def test_code_without_unwinding_rules_falls_back_on_frame_pointers(gateprof, workload, record):
    flags = f"-g0 -fno-asynchronous-unwind-tables {FRAME_POINTERS}"
    record(f"{FAULTS} {DWARF}", workload("stacks", flags=flags))
    assert all(stack[:4] == CHAIN[1:] for stack in stacks_of_leaf(gateprof))


def test_a_stack_goes_on_through_a_signal_handler(gateprof, workload, record):
    record(f"{FAULTS} --call-graph dwarf,32768 -m 8M", workload("stacks", signal=1))
    for stack in stacks_of_leaf(gateprof):
        assert in_order(["leaf", "handler", "signalled", "main", "_start"], stack)


def test_a_stack_goes_on_through_the_vdso_and_the_plt(gateprof, workload, record):
    record(f"-e cpu-clock:u -c 200000 {DWARF}", workload("stacks", time_ms=100))
    inside = [sample for sample in script(gateprof) if sample.object == "[vdso]"]
    inside += [sample for sample in script(gateprof) if sample.symbol == "clock_gettime@plt"]
    assert len(inside) > 20
    assert all(in_order(["ask_time", "main", "_start"], sample.stack) for sample in inside)


def test_a_stack_that_outgrows_its_copy_is_said_to_be_cut(gateprof, workload, record):
    record(f"{FAULTS} --call-graph dwarf,1024", workload("stacks", depth=500))
    assert all("main" not in stack for stack in stacks_of_leaf(gateprof))
    assert "could not be unwound" in gateprof("report").check().stderr


def test_kernel_frames_are_named_and_lead_to_the_users(gateprof, workload, record):
    record(f"-e cpu-clock:k -c 100000 {DWARF}", workload("stacks", faults=20000))
    stacks = [sample.stack for sample in script(gateprof)]
    assert any(in_order(["handle_mm_fault", *CHAIN], stack) for stack in stacks)


def test_recursion_counts_once_in_children(gateprof, workload, record):
    record(f"{FAULTS} -g", workload("stacks", depth=9, flags=FRAME_POINTERS))
    rows = {row.symbol: row for row in report(gateprof).events[0].rows}
    assert (rows["leaf"].samples, rows["recurse"].samples) == (100, 0)
    assert 100 <= rows["recurse"].children.samples < 110
    assert rows["poke"].inlined and rows["poke"].children.samples >= 100
    assert report(gateprof, "--inline").events[0].rows[0].symbol == "take_faults"


def test_callers_callees_and_the_tree(gateprof, workload, record):
    record(f"{FAULTS} {DWARF}", workload("stacks"))
    both = report(gateprof, "--callers middle --callees middle")
    assert [row.symbol for row in both.callers[0].rows] == ["outer"]
    assert both.callees[0].rows[0].symbol == "leaf"
    assert both.callees[0].rows[0].children.samples >= 100
    assert re.search(r"\d+ +outer \(stacks\)", gateprof("report --callers middle").check().stdout)
    tree = gateprof("report").check().stdout.split("call tree")[1]
    assert re.search(r"outer\W+middle\W+leaf\W+poke \(inlined\)", re.sub(r"[\d.]+%", "", tree))
    assert "leaf" in gateprof("report --callers absent").check(125).stderr


def test_annotate_puts_the_faults_on_the_store(gateprof, workload, record):
    record(FAULTS, workload("stacks"))
    instructions = report(gateprof, "--annotate leaf").annotations[0].instructions
    (store,) = [row for row in instructions if row.samples]
    source = Path(store.file).read_text().splitlines()[store.line - 1].strip()
    assert store.samples == 100 and "[at] = 1" in source
    text = gateprof("report --annotate leaf").check().stdout
    assert re.search(rf"{re.escape(source)}\n(.*\n)*? +100% +100 +{store.address[2:]}:", text)
    line = report(gateprof, "--sort line").events[0].rows[0]
    assert (line.file, line.line, line.samples) == (store.file, store.line, 100)


def test_data_addresses_are_grouped_by_variable(gateprof, workload, record):
    record(f"{FAULTS} -d", workload("stacks", table=1))
    top = report(gateprof, "--mem").events[0].rows[0]
    assert (top.data_symbol, top.samples) == ("table", 63)


def test_tracepoint_fields_are_decoded(gateprof, machine, workload, tmp_path):
    # perf mounts tracefs where it finds none, so it gets a mount namespace to do that in.
    events = "-e syscalls:sys_enter_mmap,sched:sched_process_exec"
    command = workload("stacks", faults=77)
    machine.run("unshare -m perf record -q -N", events, "--", command, cwd=tmp_path).check()
    fields = [sample.raw.fields for sample in script(gateprof)]
    assert fields[0].filename == command[0]
    assert fields[-1]["len"] == 77 * os.sysconf("SC_PAGESIZE")


@pytest.mark.parametrize("flags", ["", "--buildid-mmap", "--no-buildid"])
def test_a_binary_that_changed_is_reported_not_misread(gateprof, workload, record, flags):
    program = workload.build("stacks", private=True)
    path = record(f"{FAULTS} {flags}", [program])
    assert report(gateprof).events[0].rows[0].symbol == "leaf"
    shutil.copy(workload.build("faults"), program)
    os.utime(program, (path.stat().st_mtime + 60,) * 2)
    run = gateprof("report --json", env={"HOME": program.parent}).check()
    rows = parse_json(run.stdout).events[0].rows
    assert {row.symbol for row in rows if row.object == str(program)} == {"[unknown]"}
    assert f"{program} has changed" in run.stderr


def test_cxx_names_are_demangled(gateprof, workload, record, tmp_path):
    source = tmp_path / "names.cc"
    source.write_text(
        '#include "workload.h"\n'
        "namespace shop { template <class T> struct Cart {\n"
        "GATED void add(T pages) { take_faults(pages); } }; }\n"
        "int main() { shop::Cart<long>().add(900); }\n"
    )
    record(FAULTS, [workload.build(source)])
    assert report(gateprof).events[0].rows[0].symbol == "shop::Cart<long>::add"


def test_jit_code_is_named_by_its_map_file(gateprof, tmp_path):
    pid = 5_000_000 + os.getpid()  # above any real one
    file = pf.PerfFile()
    file.event("cpu-clock")
    file.mmap("//anon", 0x10000, pid=pid)
    for ip in (0x10008, 0x10108, 0x10800):
        file.sample(ip, pid=pid)
    (tmp_path / "perf.data").write_bytes(file.file())
    names = Path(f"/tmp/perf-{pid}.map")
    names.write_text("10000 80 old\n\n0x10100 0x10 py::f (a.py)\r\nnonsense\n10000 40 new")
    try:
        assert [s.symbol for s in script(gateprof)] == ["new", "py::f (a.py)", "[unknown]"]
    finally:
        names.unlink()


@pytest.mark.needs("x86_64")
def test_stacks_cross_a_probes_stepping_slot_and_trampoline(gateprof, machine, workload, tmp_path):
    program = workload.build("stacks", flags="-no-pie")
    table = machine.run("nm", program).check().stdout
    at = {name: int(start, 16) for start, name in re.findall(r"(\w+) T (\w+)", table)}
    probes, sp = 0x7FFFFFFFE000, 0x7FFF0000
    file = pf.PerfFile()
    file.event("cpu-clock", pf.BASIC | pf.REGS_USER | pf.STACK_USER, regs=0x1C0)
    file.begin("leaf")
    file.mmap(program, 0x400000, 0x10000)
    file.mmap("[uprobes]", probes)
    file.tag([(0, 1)], stepped=at["leaf"], returns=[(sp, at["outer"] + 1)])
    file.sample(probes + 128, regs=[0, sp, probes + 128], stack=[probes, 0])
    file.end()
    (tmp_path / "perf.data").write_bytes(file.file())
    assert script(gateprof)[0].stack == ["leaf", "outer"]


def test_named_fields_are_laid_out_as_perfs(gateprof, machine, workload, record):
    path = record(f"{FAULTS} -d", workload("stacks", table=1))
    flags = "script --ns -F tid,time,event,addr,ip"
    theirs = machine.run("perf", flags, "-i", path).check().stdout
    assert gateprof(flags).check().stdout.split() == theirs.split()


def test_a_row_says_that_overloads_share_it(gateprof, workload):
    gateprof("record -q -e cpu-clock --", workload("overloads")).check()
    assert re.search(r" twin \(2 symbols\) ", gateprof("report").check().stdout)
