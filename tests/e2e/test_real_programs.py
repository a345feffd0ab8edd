"""On Debian's own programs, spans equal bpftrace's count of the outermost calls."""

import random
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from harness import ROOT

pytestmark = pytest.mark.needs("root", "x86_64", "tool:bpftrace")
LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")

OUTERMOST_CALLS = """
uprobe:{0} /pid == cpid/ {{ if (@depth[tid] == 0) {{ @calls = count(); }} @depth[tid]++; }}
uretprobe:{0} /pid == cpid/ {{ @depth[tid]--; }}
"""


def bpftrace_count(machine, script, command, **options):
    with_tracefs = 'mount -t tracefs none /sys/kernel/tracing; exec "$@"'
    bpftrace = ["bpftrace", "-e", script, "-c", command]
    run = machine.run("unshare --mount", ["sh", "-c", with_tracefs, "sh"], bpftrace, **options)
    return int(re.search(r"@calls: (\d+)", run.check().stdout)[1])


@pytest.fixture
def compare(machine, stat, engine, tmp_path):
    def run(library, function, command, **options):
        # bpftrace probes every process that maps a file, so the command gets a copy of its own.
        copy = shutil.copy(LIBRARIES / library, tmp_path)
        options["env"] = {"LD_LIBRARY_PATH": tmp_path, "PYTHONHASHSEED": 0}
        script = OUTERMOST_CALLS.format(f"{copy}:{function}")
        expected = bpftrace_count(machine, script, command, **options)
        gate = stat(engine, f"--in {function} -e task-clock", command, **options)
        assert expected > 1000
        assert (gate.spans, gate.unclosed, gate.missed) == (expected, 0, 0)

    return run


def test_sqlite3_step_in_sqlite3(compare):
    orders = ROOT / "examples" / "orders.sql"
    compare("libsqlite3.so.0", "sqlite3_step", "/usr/bin/sqlite3 :memory:", stdin=orders)


def test_malloc_in_python3(compare):
    script = 'blocks = [b"x" * (1000 + size) for size in range(5000)]'
    compare("libc.so.6", "malloc", "/usr/bin/python3 -S -", stdin=script)


@pytest.mark.engines("kernel")
def test_read_in_zstd(machine, stat, engine, tmp_path):
    (data := tmp_path / "data").write_bytes(random.Random(1).randbytes(8 << 20))
    command = f"/usr/bin/zstd -q -f {data} -o /dev/null"
    script = 'tracepoint:syscalls:sys_enter_read /pid == cpid && comm == "zstd"/'
    expected = bpftrace_count(machine, script + " { @calls = count(); }", command)
    assert expected > 50
    assert stat(engine, "--in syscall:read", command).spans == expected


@pytest.mark.engines("kernel")
@pytest.mark.needs("tool:strace")
def test_every_system_call_of_ls_is_one_that_strace_sees(stat, machine, engine, tmp_path):
    machine.run("strace -qq -o", tmp_path / "calls", "ls /").check()
    seen = Counter(line.split("(")[0] for line in (tmp_path / "calls").read_text().splitlines())
    result = stat(engine, "--in syscall:* -e page-faults", ["ls", "/"])
    gated = {gate.name.split(":")[1]: gate.spans + gate.unclosed for gate in result.gates}
    # strace starts a moment sooner, inside the exec.
    assert Counter(gated) == seen - Counter(["execve"])
