"""Samples keep their names and their callers, wherever their code came from."""

import os
import re
import signal
import stat
from collections import Counter
from pathlib import Path

import perf_file as pf
import pytest
from harness.program import parse_json

pytestmark = pytest.mark.needs("x86_64")

EVERY_FAULT = "-e page-faults:u -c 1 --call-graph auto,4096"
CALLERS = ["leaf", "middle", "outer", "main", "_start"]
# In namespaces of its own, the program is /mnt/app and has an empty /tmp.
BOXED = """exec unshare -m -p -f --mount-proc sh -c 'mount -t tmpfs none /mnt && cp "$0" /mnt/app &&
    mount -t tmpfs none /tmp && cd /tmp && exec /mnt/app "$@"' "$@" """


@pytest.fixture
def home(tmp_path):
    return {"HOME": str(tmp_path)}


def samples_of(gateprof, home, path="perf.data"):
    text = gateprof("script --json -i", path, env=home).check().stdout
    return [parse_json(line) for line in text.splitlines()]


def last_descendant(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return last_descendant(int(children[-1])) if children else pid


def record_until_held(gateprof, home, name, *words, **options):
    """Lets the workload end only once the recorder has a file open, however busy the machine is."""
    process = gateprof.start("record", EVERY_FAULT, *words, env=home, **options)
    process.wait_for("ran")
    held = ["sh", "-c", f"until ls -l /proc/{process.pid}/fd | grep -q {name}; do sleep 0.05; done"]
    gateprof.machine.run(held).check()
    os.kill(last_descendant(process.pid), signal.SIGUSR1)
    process.wait().check()
    return samples_of(gateprof, home)


def assert_whole_stacks(samples):
    stacks = [sample.stack for sample in samples if sample.symbol == "leaf"]
    assert len(stacks) in (100, 101)  # its own code may take a fault
    assert all([name for name in stack if name in CALLERS] == CALLERS for stack in stacks)


@pytest.mark.needs("root")
@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("flags", ["", "--call-graph dwarf", "--in outer"])
def test_a_containers_program_is_named_after_it_has_gone(gateprof, workload, home, build_id, flags):
    program = workload("stacks", wait=1, flags=f"-Wl,--build-id={build_id}")
    boxed = ["--", "sh", "-c", BOXED, "sh", *program]
    assert_whole_stacks(record_until_held(gateprof, home, "/mnt/app", flags, boxed))
    [copy] = Path(home["HOME"]).glob(".debug/gateprof/*/elf")
    assert copy.read_bytes() == Path(program[0]).read_bytes()
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600


@pytest.mark.parametrize("unprivileged", [False, True])
@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("how", ["memfd", "unlink"])
def test_a_library_without_a_file_is_named(gateprof, workload, home, how, build_id, unprivileged):
    flags = f"-DLIBRARY -shared -fPIC -Wl,--build-id={build_id}"
    library = workload.build("vanishing", flags=flags, output="libfleeting.so")
    command = workload("vanishing", how, library)
    samples = record_until_held(
        gateprof, home, "-e plugin -e copy.so", "--", command, unprivileged=unprivileged
    )
    assert sum(sample.stack[1:3] == ["fleeting", "main"] for sample in samples) == 100


def test_files_that_stay_are_not_copied(gateprof, workload, home, tmp_path):
    gateprof("record", EVERY_FAULT, "--", workload("stacks"), env=home).check()
    assert_whole_stacks(samples_of(gateprof, home))
    assert not (tmp_path / ".debug").exists()


@pytest.mark.needs("root")
@pytest.mark.parametrize("dump", [0, 1])
def test_generated_code_is_named_after_its_container_has_gone(gateprof, workload, home, dump):
    boxed = ["--", "sh", "-c", BOXED, "sh", *workload("compiler", dump=dump)]
    samples = record_until_held(gateprof, home, "jit-1" if dump else "perf-1.map", boxed)
    calls = Counter(s.stack[0] for s in samples if s.stack[1:3] == ["compile_and_call", "main"])
    assert (calls["first"], calls["second"]) == (30, 50)


@pytest.mark.needs("tool:perf")
def test_a_jitdump_needs_no_perf_inject(gateprof, machine, workload, home, tmp_path):
    flags = "record -q -N -k mono -e page-faults:u -c 1"
    process = machine.start("perf", flags, workload("compiler", dump=1), cwd=tmp_path)
    process.wait_for("ran")
    os.kill(last_descendant(process.pid), signal.SIGUSR1)
    process.wait().check()
    calls = Counter(sample.symbol for sample in samples_of(gateprof, home))
    assert (calls["first"], calls["second"]) == (30, 50)


@pytest.mark.parametrize("method", ["auto", "dwarf"])
def test_a_32_bit_program_unwinds_whole(gateprof, workload, home, method):
    flags = "-m32 -idirafter /usr/include/x86_64-linux-gnu"
    record = f"record --call-graph {method},4096"
    gateprof(record, "-e page-faults:u -c 1 --", workload("stacks", flags=flags), env=home).check()
    assert_whole_stacks(samples_of(gateprof, home))
    command = workload("stacks", flags=flags, time_ms=100)
    gateprof(record, "-e cpu-clock --", command, env=home).check()
    in_vdso = [sample for sample in samples_of(gateprof, home) if sample.object == "[vdso]"]
    # Its C functions have no frame information, so a sample in an epilogue can end there.
    assert sum("main" in sample.stack for sample in in_vdso) > 0.9 * len(in_vdso)


@pytest.mark.needs("tool:llvm-bolt-16")
def test_bolts_output_unwinds_whole(gateprof, machine, workload, home, tmp_path):
    program = workload.build("stacks", flags="-gdwarf-4 -fno-reorder-blocks-and-partition -Wl,-q")
    # Only `leaf` moves. Its callers stay where they were, with their old frame information.
    machine.run("llvm-bolt-16", program, "-funcs=leaf -o", tmp_path / "bolted").check()
    gateprof("record", EVERY_FAULT, "-- ./bolted", env=home).check()
    assert_whole_stacks(samples_of(gateprof, home))


@pytest.mark.parametrize(
    "host, inode, named",
    [("", 0, True), ("elsewhere", 0, False), ("elsewhere", 1, False), ("", 1, False),
     ("renamed", "its own", True)],
)
def test_a_file_with_no_build_id_names_only_its_own_code(
    gateprof, machine, workload, tmp_path, host, inode, named
):
    program = workload.build("stacks", flags="-no-pie")
    [leaf] = re.findall(r"(\w+) T leaf\n", machine.run("nm", program).check().stdout)
    inode = program.stat().st_ino if inode == "its own" else inode
    file = pf.PerfFile(host=host or os.uname().nodename)
    file.features[pf.OSRELEASE] = file.string(os.uname().release)
    file.event("cpu-clock")
    file.mmap(program, 0x400000, 0x10000, inode=inode)
    file.sample(int(leaf, 16))
    (tmp_path / "perf.data").write_bytes(file.file())
    run = gateprof("script --json").check()
    assert parse_json(run.stdout).symbol == ("leaf" if named else "[unknown]")
    assert ("is not named" in run.stderr) != named
