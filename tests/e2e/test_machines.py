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


def perf_counts(machine, events, program):
    """Each event's count, and the percentage of the time that it ran."""
    lines = machine.run("perf stat -x, -e", [events], program).check().stderr.splitlines()
    return [(fields[0], fields[4]) for fields in (line.split(",") for line in lines)]


@pytest.mark.needs("tool:perf")
@pytest.mark.cpus("zen", "skylake", "sapphire", "kvm", "6.1+zen")
def test_perf_counts_exactly_what_a_program_retires_on_the_model(machine, workload):
    events = "cycles,instructions,branch-misses,cache-misses"
    assert perf_counts(machine, events, workload("retired", calls=10)) == [("13000", "100.00")] * 4


@pytest.mark.needs("tool:perf")
@pytest.mark.cpus("zen")
def test_the_models_watchdog_leaves_five_counters(machine, workload):
    program = workload("mixes", "h1=70", "rc0=30", "h0=5", calls=1)
    assert perf_counts(machine, "{rc0,rc0,rc0,rc0,cycles}", program)[3:] == [
        ("100", "100.00"),
        ("5", "100.00"),
    ]
    assert perf_counts(machine, "{rc0,rc0,rc0,rc0,rc0,rc0}", program)[0][0] == "<not counted>"


@pytest.mark.needs("tool:perf")
@pytest.mark.cpus("sapphire")
def test_the_model_turns_planted_slots_into_top_down_metrics(machine, workload):
    program = workload("mixes", "r8000=600", "r8300=400", calls=10)
    counts = perf_counts(machine, "{slots,topdown-retiring,topdown-be-bound}", program)
    assert [int(count) for count, _ in counts] == pytest.approx([10000, 6000, 4000], rel=0.01)
