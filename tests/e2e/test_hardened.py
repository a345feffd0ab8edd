"""Kernels and processes that restrict what a profiler may do."""

import contextlib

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
