"""Kernels and processes that restrict what a profiler may do."""

import contextlib
import re
import subprocess

import pytest

pytestmark = pytest.mark.needs("x86_64")
FLAGS = "--in work -e page-faults"


@contextlib.contextmanager
def setting(guest, name, value):
    path = f"/proc/sys/{name}"
    before = guest.read(path).strip()
    guest.run(["sh", "-c", f"echo {value} > {path}"]).check()
    yield
    guest.run(["sh", "-c", f"echo {before} > {path}"]).check()


def assert_measured(result):
    assert (result.spans, result.events["page-faults"].per_span.p50) == (10, 3)


@pytest.mark.needs("root")
@pytest.mark.engines("kernel", "inline")
def test_sealed_code_is_probed(machine, stat, workload, tmp_path, engine):
    program = workload("hardened", seal=1, wait=1, private=True)
    target = machine.start(program).wait_for("ready")
    if "no mseal" in target.stdout:
        pytest.skip("this kernel has no mseal()")
    timer = f"kill -USR1 {target.pid}; until [ -e done ]; do sleep 0.02; done"
    running = stat.start(engine, f"{FLAGS} -p {target.pid}", ["sh", "-c", timer])
    target.wait().check()
    (tmp_path / "done").touch()
    assert_measured(running.result())


@pytest.mark.needs("root")
@pytest.mark.parametrize("unprivileged", [False, True])
def test_sealed_code_gets_no_patch_unasked(machine, stat, workload, unprivileged):
    """Nothing can keep another tool's uprobe off it."""
    program = workload("hardened", seal=1, wait=1, private=True)
    target = machine.start(program, unprivileged=unprivileged).wait_for("ready")
    if "no mseal" in target.stdout:
        pytest.skip("this kernel has no mseal()")
    result = stat("auto", f"{FLAGS} -p {target.pid}", "true", unprivileged=unprivileged)
    if unprivileged:
        assert "could then crash it" in " ".join(result.whole.notes)
    else:
        assert result.engine == "kernel"


@pytest.mark.needs("root")
def test_no_uprobe_goes_on_a_call_where_a_shadow_stack_is_asked_for(gateprof, stat, workload):
    """The kernel would make the call without it. Here, glibc ignores the tunable."""
    env = {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=SHSTK"}
    assert_measured(stat("kernel", FLAGS, workload("hardened"), env=env))
    assert stat("kernel", "--in calls_at_once", workload("hardened")).spans == 10
    run = gateprof("stat --in calls_at_once --", workload("hardened"), env=env)
    assert "shadow stack" in run.stderr and "10 spans" not in run.stderr


@pytest.mark.needs("disposable")
def test_no_memfd_is_executed_and_yama_admits_the_injector(machine, stat, workload):
    with setting(machine, "vm/memfd_noexec", 2), setting(machine, "kernel/yama/ptrace_scope", 1):
        assert_measured(stat("inline-user", FLAGS, workload("hardened")))


@pytest.mark.needs("disposable")
def test_an_older_kernels_uprobe_harms_no_hardened_process(machine, stat, workload, tmp_path):
    """Such a kernel writes its breakpoint over whatever is there."""
    tracefs = tmp_path / "tracing"
    tracefs.mkdir()
    program = workload.build("shared_site", flags="-O2 -no-pie", private=True)
    symbols = subprocess.check_output(["nm", program], text=True)
    offset = int(re.search(r"(\w+) T work", symbols)[1], 16) - 0x400000
    hardening = workload("confined", "forbids_writing_code")
    running = stat.start("inline", "--in work", hardening, program)
    pid = running.process.wait_for("round 1").stdout.split()[0]

    def trace(line, file):
        machine.run(["sh", "-c", f"echo {line} >> {tracefs}/{file}"]).check()

    machine.run("mount -t tracefs none", [tracefs]).check()
    trace(f"p:later {program}:{offset:#x}", "uprobe_events")
    for enabled, words in [(1, "round 2"), (0, "round 3"), (0, "round 4"), (0, "finished")]:
        trace(enabled, "events/uprobes/later/enable")
        machine.run(["sh", "-c", f"kill -USR1 {pid}"]).check()
        running.process.wait_for(words)
    trace("-:later", "uprobe_events")
    machine.run("umount", [tracefs]).check()
    machine.run(["sh", "-c", f"kill -USR1 {pid}"]).check()
    assert running.result().spans == 400


@pytest.mark.needs("disposable")
def test_what_lockdown_and_yama_bar_is_named(machine, gateprof, stat, workload):
    """Neither can be undone, so the guest is switched off afterwards."""
    security = "/sys/kernel/security"
    program = workload("hardened")
    try:
        machine.run("mount -t securityfs none", [security]).check()
        machine.run(["sh", "-c", f"echo confidentiality > {security}/lockdown"]).check()
        assert_measured(stat(None, FLAGS, program))
        run = gateprof("stat", FLAGS, "--", program, engine="kernel")
        assert "locked down" in run.check(125).stderr
        assert "locked down" in gateprof("record --intr-regs=ip -- true").check(125).stderr
        machine.run(["sh", "-c", "echo 3 > /proc/sys/kernel/yama/ptrace_scope"]).check()
        assert "ptrace_scope is 3" in gateprof("stat", FLAGS, "--", program).check(125).stderr
    finally:
        machine.end_started()
        machine.switch_off()
