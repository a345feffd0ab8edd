"""The inline engine on processes that run already, and on programs of any libc."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from harness.conda import conda_program
from harness.machine import wait_until
from harness.servers import Nginx, Postgres, Redis
from harness.traces import code_of, has_agent

pytestmark = [pytest.mark.needs("x86_64"), pytest.mark.engines("inline", "inline-user")]
TOUCH = "--in touch -e page-faults"
ALL_CALLS = 711
SYS_MADVISE, SYS_REBOOT, SYS_PERF_EVENT_OPEN = 28, 169, 298
LIBCS = {
    "glibc": {},
    "static": {"flags": "-static"},
    "static-pie": {"flags": "-static-pie"},
    "musl": {"cc": "musl-gcc"},
    "musl-static": {"cc": "musl-gcc", "flags": "-static"},
    "glibc-2.17": None,
}


@pytest.fixture
def start(machine, engine):
    def started(*program):
        return machine.start(*program, unprivileged=engine == "inline-user").wait_for("ready")

    return started


@pytest.fixture
def attached(stat, engine, workload):
    """Attaches, lets `waiting` go, and gives the result once it has ended."""

    def run(target, options, pid=None, engine=engine):
        result = stat(engine, options, workload("release", pid or target.pid))
        target.wait().check()
        return result

    return run


@pytest.fixture(params=LIBCS)
def any_libc(request, workload):
    """The command line of `waiting`."""
    how = LIBCS[request.param]
    if how is None:
        root = conda_program("sysroot_linux-64=2.17", "../x86_64-conda-linux-gnu/sysroot").resolve()
        libraries = f"-L{root}/lib64 -L{root}/usr/lib64 -B{root}/usr/lib64 -Wl,-rpath,{root}/lib64"
        loader = f"-Wl,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2"
        how = {"flags": f"--sysroot={root} {libraries} {loader}"}
    elif how.get("cc") and not shutil.which(how["cc"]):
        pytest.skip(f"needs {how['cc']}")
    return workload("waiting", **how)


def check_exact(gate, spans):
    faults = gate.events["page-faults"]
    assert (gate.spans, gate.unclosed, gate.missed) == (spans, 0, 0)
    assert faults.per_span.p50 == 5 and "reason" not in faults


@pytest.mark.engines("inline")
def test_any_libc_is_attached_to(start, attached, any_libc):
    target = start(any_libc)
    check_exact(attached(target, f"{TOUCH} -p {target.pid}"), ALL_CALLS)


@pytest.mark.engines("inline")
def test_any_libc_is_started(stat, engine, any_libc):
    check_exact(stat(engine, TOUCH, ["sh", "-c", f"{any_libc[0]} again=1"]), 400)


@pytest.mark.parametrize(
    "whom, spans",
    [
        ("-p {pid}", ALL_CALLS),
        ("-p {pid} --no-inherit", 11),
        ("-t {tid}", 110),
        ("-t {tid} --no-inherit", 10),
        ("-t {pid}", 401),
    ],
)
@pytest.mark.soft
def test_only_the_named_tasks_and_their_offspring_count(start, attached, workload, whom, spans):
    target = start(workload("waiting"))
    whom = whom.format(pid=target.pid, tid=target.stdout.split()[0])
    check_exact(attached(target, f"{TOUCH} {whom}"), spans)


@pytest.mark.soft
def test_leaving_restores_every_byte(stat, engine, start, attached, workload):
    target = start(workload("waiting"))
    before = code_of(target.pid), Path(f"/proc/{target.pid}/maps").read_text()
    during = stat(engine, f"{TOUCH} -p {target.pid}", f"cat /proc/{target.pid}/maps").run.stdout
    assert "gateprof-control" in during
    assert (code_of(target.pid), Path(f"/proc/{target.pid}/maps").read_text()) == before
    check_exact(attached(target, f"{TOUCH} -p {target.pid}"), ALL_CALLS)


@pytest.mark.soft
def test_the_next_attach_clears_up_after_a_killed_gateprof(stat, engine, start, workload):
    target = start(workload("waiting"))
    before = code_of(target.pid)
    first = stat.start(engine, f"{TOUCH} -p {target.pid}", ["sh", "-c", "echo attached; sleep 60"])
    first.process.wait_for("attached").kill(signal.SIGKILL)
    first.process.wait()
    assert has_agent(target.pid)
    stat(engine, f"--in second -p {target.pid}", "true")
    assert not has_agent(target.pid) and code_of(target.pid) == before


def test_a_second_gateprof_is_refused(gateprof, stat, engine, start, workload):
    target = start(workload("waiting"))
    first = stat.start(engine, f"{TOUCH} -p {target.pid}", ["sh", "-c", "echo attached; sleep 60"])
    first.process.wait_for("attached")
    second = gateprof(f"stat {TOUCH} -p {target.pid} -- true", engine=engine)
    assert "another gateprof" in second.check(125).stderr


def test_a_stop_cuts_no_read_of_zeroes_or_random_bytes_short(stat, engine, start, workload):
    target = start(workload("bystander"))
    for _ in range(5):
        stat(engine, f"--in work -p {target.pid}", "true")
    target.kill(signal.SIGUSR1)
    assert target.wait().check().stdout.endswith("ready\ndone\n")


@pytest.mark.needs("root")
@pytest.mark.engines("inline")
@pytest.mark.alone
def test_probes_for_every_process_spare_a_patched_one(stat, engine, workload, tmp_path):
    """Both engines watch longjmp. The copy of libc keeps other processes out of this."""
    shutil.copy("/lib/x86_64-linux-gnu/libc.so.6", tmp_path)
    program = workload.build("bystander", private=True)
    other = workload.build("crowd", private=True)
    private_libc = ["env", f"LD_LIBRARY_PATH={tmp_path}"]
    patched = stat.start(engine, f"--in {program}:work", [*private_libc, program])
    patched.process.wait_for("ready")

    command = [*private_libc, other, "children=3", "serial=1"]
    beside = stat("kernel", f"-a --in {other}:work --in {tmp_path}/libc.so.6:a64l", command)
    assert beside.gates[0].spans == 3
    on_top = stat("kernel", f"-a --in {program}:work", "true")
    assert on_top.events["duration_time"].reason and "keeps uprobes out" in str(on_top.whole.notes)

    pid = patched.process.stdout.split()[0]
    os.kill(int(pid), signal.SIGUSR1)
    assert patched.result().run.stdout.endswith("done\n")


@pytest.mark.soft
@pytest.mark.parametrize("interrupts", [0, 1])
def test_a_stop_cuts_no_blocking_transfer_short(stat, engine, start, workload, interrupts):
    """The second gates move the instruction that each transfer returns to."""
    target = start(workload("long_transfers", flags="-O2 -pthread", interrupts=interrupts))
    before = code_of(target.pid)
    stat(engine, f"--in work -p {target.pid}", "true")
    target.kill(signal.SIGUSR1)
    target.wait_for("served a part")
    gates = " ".join(f"--in libc.so.6:{name}" for name in ("write", "writev", "send", "recv"))
    timer = ["sh", "-c", "echo attached; sleep 60"]
    running = stat.start(engine, f"--in work {gates} -p {target.pid}", timer)
    running.process.wait_for("attached")
    target.kill(signal.SIGUSR1)
    target.wait_for("done")
    running.process.kill(signal.SIGINT)
    running.process.wait()
    assert code_of(target.pid) == before
    target.kill(signal.SIGUSR1)
    target.wait().check()


@pytest.mark.soft
def test_a_stopped_process_stays_stopped(stat, engine, start, attached, workload):
    def is_stopped():
        return "State:\tT" in Path(f"/proc/{target.pid}/status").read_text()

    target = start(workload("waiting"))
    target.kill(signal.SIGSTOP)
    wait_until(is_stopped, "it to stop")
    stat(engine, f"{TOUCH} -p {target.pid}", "true")
    wait_until(is_stopped, "it to be stopped still")
    target.kill(signal.SIGCONT)
    check_exact(attached(target, f"{TOUCH} -p {target.pid}"), ALL_CALLS)


@pytest.mark.needs("root")
@pytest.mark.engines("inline")
def test_a_process_in_a_container_is_attached_to(start, attached, workload, tmp_path):
    """It has its own root with no /proc, its own pids and network, another user, and a filter."""
    shutil.copy(workload.build("waiting", flags="-static"), tmp_path / "waiting")
    container = f"unshare --pid --fork --net --mount chroot --userspec=65534 {tmp_path}"
    target = start(container, f"/waiting kill_for={SYS_REBOOT}")
    pid = int(Path(f"/proc/{target.pid}/task/{target.pid}/children").read_text())
    gate = attached(target, f"{TOUCH}:u --by process -p {pid}", pid)
    assert (gate.spans, gate.events["page-faults:u"].total) == (ALL_CALLS, 5 * ALL_CALLS)
    assert [row.spans for row in gate.by if row.key.process == pid] == [111]


@pytest.mark.needs("root")
@pytest.mark.engines("inline")
def test_a_filter_costs_an_attached_process_only_what_it_forbids(start, attached, workload):
    target = start(workload("waiting", kill_for=SYS_PERF_EVENT_OPEN))
    gate = attached(target, f"--in touch -e major-faults -p {target.pid}")
    assert gate.spans == ALL_CALLS
    assert "seccomp" in gate.events["major-faults"].reason


@pytest.fixture(params=["debugger", "filter", "locked"])
def barred(request, machine, start, workload):
    """A process that the agent must keep out of, and a word of the reason."""
    if request.param == "debugger":
        target = start(workload("waiting"))
        machine.start(f"strace -o /dev/null -p {target.pid}").wait_for("attached")
        return target, "is tracing it"
    if request.param == "locked":
        return start(workload("waiting", lock=1)), "locks all its memory"
    return start(workload("waiting", kill_for=SYS_MADVISE)), "seccomp filter"


@pytest.mark.needs("root", "tool:strace")
def test_where_attaching_is_barred_the_reason_is_given(gateprof, engine, barred):
    target, reason = barred
    before = code_of(target.pid)
    run = gateprof(f"stat {TOUCH} -p {target.pid} -- true", engine=engine)
    assert reason in " ".join(run.check(125).stderr.split())
    assert code_of(target.pid) == before and not has_agent(target.pid)


@pytest.mark.needs("root")
@pytest.mark.engines("inline")
def test_auto_takes_the_kernel_engine_where_a_filter_bars_the_agent(stat, start, workload):
    target = start(workload("waiting", kill_for=SYS_MADVISE))
    assert stat("auto", f"{TOUCH} -p {target.pid}", "true").engine == "kernel"


@pytest.mark.cpus("zen")
@pytest.mark.engines("inline")
def test_yama_admits_a_command_and_bars_attaching(machine, gateprof, stat, engine, workload):
    """It sets a sysctl, so it needs a guest, and one whose time stamp counter is trusted."""
    user = {"unprivileged": True}
    target = machine.start(workload("waiting"), **user).wait_for("ready")
    machine.run("sh -c 'echo 1 > /proc/sys/kernel/yama/ptrace_scope'").check()
    try:
        command = ["sh", "-c", f"{workload('waiting')[0]} again=1; exit"]
        assert stat(engine, "--in touch -e duration_time", command, **user).spans == 400
        run = gateprof(f"stat --in touch -p {target.pid} -- true", **user)
        assert "ptrace_scope" in run.check(125).stderr
    finally:
        machine.run("sh -c 'echo 0 > /proc/sys/kernel/yama/ptrace_scope'").check()


def test_a_recording_has_the_samples_of_its_gate(record, engine, start, workload):
    target = start(workload("waiting"))
    flags = f"-e page-faults:u -c 1 --in touch -p {target.pid}"
    recording = record(engine, flags, workload("release", target.pid))
    assert f"from {ALL_CALLS} spans" in recording.run.stderr
    # A new process takes a few more faults, on its first calls into libc.
    assert 0 <= len(recording.samples()) - 5 * ALL_CALLS < 10


def while_attached(stat, engine, options, load):
    running = stat.start(engine, options, ["sh", "-c", "echo attached; exec sleep 600"])
    running.process.wait_for("attached")
    load()
    running.process.kill(signal.SIGTERM)
    return running.result(status=128 + signal.SIGTERM)


@pytest.mark.needs(Redis.NEED)
def test_spans_equal_the_commands_that_redis_counted(machine, stat, engine, tmp_path):
    with Redis(machine, tmp_path, unprivileged=engine == "inline-user") as redis:
        before = sum(redis.calls().values()) + 1
        gate = while_attached(stat, engine, f"--in call -p {redis.pid}", lambda: redis.load(5000))
        assert gate.spans == sum(redis.calls().values()) - before > 5000
        assert not has_agent(redis.pid)


@pytest.mark.needs(Postgres.NEED)
def test_spans_equal_the_statements_that_postgres_counted(machine, stat, engine, tmp_path):
    with Postgres(machine, tmp_path) as postgres:
        before = postgres.calls() + 1
        options = f"--in PortalRun -p {postgres.pid}"
        gate = while_attached(stat, engine, options, lambda: postgres.load("-t 200 -c 3"))
        assert gate.spans == postgres.calls() - before >= 600


@pytest.mark.needs(Nginx.NEED)
def test_spans_equal_the_requests_that_nginx_logged(machine, stat, engine, tmp_path):
    with Nginx(machine, tmp_path, unprivileged=engine == "inline-user") as nginx:
        options = f"--in ngx_http_process_request --by process -p {nginx.pid}"
        gate = while_attached(stat, engine, options, lambda: nginx.load(300))
        assert gate.spans == nginx.calls() == 300
        assert len(gate.by) == nginx.workers
