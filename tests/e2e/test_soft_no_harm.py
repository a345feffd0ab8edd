"""Translated code does what the program's own would. Other files run more under `inline-soft`."""

import random
import signal
import time

import pytest

from harness.servers import Redis
from harness.traces import code_of, has_agent, mappings

pytestmark = [pytest.mark.needs("x86_64"), pytest.mark.engines("inline")]
SOFT = "soft-instructions"
REWRITTEN, REFUSED = "12\nfaults 0\n", "11\nfaults 1\n"
CHANGES = {
    "own_memory": REWRITTEN,
    "second_mapping": REWRITTEN,
    "earlier_mapping": REWRITTEN,
    "file": REWRITTEN,
    "other_process": REWRITTEN,
    "stranger": REWRITTEN,
    "loop_by_memory": "11\nfaults 0\n",
    "object_forbidden": REFUSED,
    "generated_forbidden": REFUSED,
    "forbidden_by_number": REFUSED,
    "replaced_with_data": REFUSED,
    "unmapped": "gone\nfaults 1\n",
    "other_thread": "11\nfaults 0\n",
}


@pytest.mark.parametrize("inside", [0, 1])
@pytest.mark.parametrize("case", CHANGES)
def test_code_that_changes_does_not_run_stale(
    machine, stat, engine, workload, tmp_path, case, inside
):
    library = workload.build("changing_code", flags="-DLIBRARY -shared", output="libconstant.so")
    program = workload("changing_code", case, inside=inside)
    # A loop that nobody may rewrite would never end, so a simpler case is tried for it.
    trial = workload("changing_code", "other_process" if case == "loop_by_memory" else case)
    if case in ("other_process", "stranger", "loop_by_memory"):
        if machine.run(trial, cwd=tmp_path, env={"LIBRARY": library}).status:
            pytest.skip("needs the right to write a parent's memory, and openat2()")
    result = stat(engine, f"--in call -e {SOFT}", program, env={"LIBRARY": library})
    assert result.run.stdout == CHANGES[case]
    if case in ("file", "stranger"):
        assert "changed from outside" in result.events[SOFT].reason
    elif result.spans:
        assert "reason" not in result.events[SOFT]


@pytest.mark.parametrize("command", [f"stat -e {SOFT}", "tree"])
def test_a_loaded_librarys_file_opens_without_blocking(gateprof, engine, workload, command):
    library = workload.build("changing_code", flags="-DLIBRARY -shared", private=True)
    script = "import ctypes, os, sys; ctypes.CDLL(sys.argv[1]); "
    script += "os.open(sys.argv[1], os.O_RDWR | os.O_NONBLOCK)"
    python = ["/usr/bin/python3", "-Sc", script, library]
    gateprof(command, "--in Py_BytesMain --", python, engine=engine).check()


@pytest.mark.parametrize(
    "case, flags, exact",
    [
        ("no_writable_code", "", True),
        ("writable_code_forbidden", "", True),
        ("handler_by_number", "", True),
        ("alignment_check", "", True),
        ("end_of_stack", "", True),
        ("many_threads_under_limit", "", False),
        ("unreadable_code", "", False),
        ("filter_by_address", "", False),
        ("restartable", "", False),
        ("restartable", "-fno-pie -no-pie", False),
    ],
)
def test_protections_are_kept(stat, engine, workload, case, flags, exact):
    program = workload("guarded", case, flags=flags)
    result = stat(engine, f"--in work -e {SOFT}", program)
    assert result.run.stdout == "0\n" and result.spans
    assert ("reason" not in result.events[SOFT]) == exact


@pytest.mark.parametrize(
    "case, parameters",
    [
        ("shares_memory", {"bare_tls": 0}),
        ("shares_memory", {"bare_tls": 1}),
        ("has_small_stack", {"bytes": 1024}),
        ("limits_itself", {}),
        ("limits_itself", {"data": 1}),
    ],
)
def test_a_confined_program_runs_translated(machine, stat, engine, workload, case, parameters):
    program = workload("confined", case, flags="-Wl,-z,now", **parameters)
    result = stat(engine, f"--in main --in work -e {SOFT}", program)
    said, bare = result.run.stdout.split(), machine.run(program).check().stdout.split()
    if case == "limits_itself":  # its last word is the MiB that it could map
        assert int(said.pop()) - int(bare.pop()) in (0, 1)
    assert said == bare
    assert result.gate("main").events[SOFT].total > 0


PYTHON = """
import ctypes, json, os, signal, subprocess, threading
signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
thread = threading.Thread(target=lambda: print(json.dumps([2**99])))
thread.start(), thread.join(), os.kill(os.getpid(), signal.SIGUSR1)
print(subprocess.run(["true"]).returncode, ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 7)())
"""
JAVASCRIPT = """
let all = [];
for (let i = 0; i < 30000; i++) try { all.push({ i, text: 'x' + i }); if (i % 9999 == 0) null.x }
catch (error) { console.log(error.name) }
"""


@pytest.mark.parametrize(
    "gate, command",
    [
        ("Py_BytesMain", ["/usr/bin/python3", "-Sc", PYTHON]),
        pytest.param(
            "node::Start", ["node", "-e", JAVASCRIPT], marks=pytest.mark.needs("tool:node")
        ),
        pytest.param("JavaMain", ["java", "--list-modules"], marks=pytest.mark.needs("tool:java")),
    ],
    ids=["python", "node", "java"],
)
def test_a_whole_runtime_runs_translated(machine, stat, engine, gate, command):
    result = stat(engine, f"--in {gate} -e {SOFT}", command, timeout=300)
    assert result.run.stdout == machine.run(command).check().stdout
    assert result.events[SOFT].total > 10**7


@pytest.fixture
def dwelling(machine, workload, tmp_path):
    """A process whose threads never leave their spans. Its last look finds no trace in it."""
    target = machine.start(workload("dwelling"), cwd=tmp_path).wait_for("ready")
    code, memory = code_of(target.pid), list(mappings(target.pid))
    yield target
    assert not has_agent(target.pid)
    assert list(mappings(target.pid)) == memory and code_of(target.pid, like=code) == code
    target.kill(signal.SIGUSR1)
    assert target.wait().check().stdout.endswith("ok\n")


def enter_spans(target):
    """A command that sends the target's threads into new spans, and ends once all are in."""
    waits = "for i in $(seq 6000); do [ -e entered ] && break; sleep 0.01; done; rm entered"
    return ["sh", "-c", f"kill -USR2 {target.pid}; {waits}"]


def test_leaving_takes_threads_out_of_their_translations(stat, engine, dwelling):
    for _ in range(3):
        flags = f"--in dwell --in known -e {SOFT} -p {dwelling.pid}"
        result = stat(engine, flags, enter_spans(dwelling))
        assert result.gate("dwell").unclosed == 5
        # known() takes a fault, whose handler was set before gateprof came.
        counted = result.gate("known").events[SOFT]
        assert (counted.total, counted.get("reason")) == (7, None)


def test_a_killed_gateprof_leaves_translated_threads_unharmed(
    gateprof, stat, engine, dwelling, request
):
    flags = f"--in dwell -e {SOFT} -p {dwelling.pid}"
    started = time.monotonic()
    stat(engine, flags, enter_spans(dwelling))
    lifetime, chance = time.monotonic() - started, random.Random(1)
    for _ in range(60 if request.config.getoption("long") else 4):
        command = ["sh", "-c", f"kill -USR2 {dwelling.pid}; sleep 0.02"]
        running = gateprof.start("stat", flags, "--", command, engine=engine)
        time.sleep(lifetime * chance.uniform(0.5, 1.1))
        running.kill()
        running.wait()
        assert dwelling.poll() is None, dwelling.stderr
    stat(engine, flags, "true")


def test_attaching_and_leaving_spares_a_restless_target(machine, stat, engine, workload, request):
    """Its threads fork, exec, load a library, throw and take signals, all in translated code."""
    target = machine.start(workload("restless", flags="-O2")).wait_for("ready")
    jobs = "make_thread make_processes allocate_and_throw load_library take_signals mix".split()
    flags = " ".join(f"--in restless:{job}" for job in jobs)
    for _ in range(150 if request.config.getoption("long") else 8):
        stat(engine, f"{flags} -e {SOFT} -p {target.pid}", "sleep 0.03")
        assert target.poll() is None, target.stderr
    assert not has_agent(target.pid)
    target.kill(signal.SIGUSR1)
    assert target.wait().check().stdout == "ready\nok\n"


@pytest.mark.needs(Redis.NEED)
def test_a_server_is_counted_while_attached(machine, stat, engine, tmp_path):
    with Redis(machine, tmp_path) as redis:
        ping = f"redis-cli -p {redis.port} -r 50 ping"
        flags = f"--in aeProcessEvents --in pingCommand -e {SOFT} -p {redis.pid}"
        result = stat(engine, flags, ping)
        assert result.run.stdout.split() == ["PONG"] * 50 and not has_agent(redis.pid)
        assert redis.calls()["ping"] >= result.gate("pingCommand").spans == 50
        assert "reason" not in result.gate("pingCommand").events[SOFT]
