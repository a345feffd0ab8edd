"""The machines are what the other tests take them for."""

import signal

import pytest


@pytest.mark.needs("root")
@pytest.mark.guests()
def test_a_command_behaves_alike_on_every_machine(machine, workload, tmp_path):
    script = 'cat; echo "$WORD" >&2; id -u > "a file"; exit 5'
    options = {"stdin": "in", "env": {"WORD": "it's"}, "cwd": tmp_path, "unprivileged": True}
    run = machine.run(["sh", "-c", script], **options)
    assert (run.status, run.stdout, run.stderr) == (5, "in", "it's\n")
    assert (tmp_path / "a file").read_text() == "65534\n"

    waiting = machine.start(workload("faults", wait=1, private=True)).wait_for("ready")
    waiting.kill(signal.SIGINT)
    assert waiting.wait().status == 128 + signal.SIGINT


@pytest.mark.needs("kprobes")
@pytest.mark.guests()
def test_a_guest_runs_the_kernel_that_it_is_named_for(machine, gateprof):
    version = {"host": "", "6.1": "6.1.", "6.12": "6.12.", "arm64": "6.1."}[machine.name]
    assert machine.read("/proc/sys/kernel/osrelease").startswith(version)
    assert int(machine.read("/sys/bus/event_source/devices/kprobe/type")) > 0
    assert gateprof("--version").check().stdout.startswith("gateprof ")


@pytest.mark.needs("uncore")
def test_the_uncore_pmu_has_its_rate_and_shuns_cycles(machine, workload):
    number = int(machine.read("/sys/bus/event_source/devices/uncore_test_0/type"))
    assert machine.run(workload("uncore_probe", type=number)).check().stdout == "100 EINVAL\n"
