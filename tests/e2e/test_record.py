"""record without gates: the file, what its samples hold, and what it refuses."""

import os
import re
import signal

import pytest

from harness import ROOT
from harness.machine import wait_until
from harness.recording import Recording

EVERY_FAULT = "-e page-faults:u -c 1"
# The second is how perf prints a format that is newer than it is.
WRITE_TO_77 = "fd: 0x0000004d|fd=77 "


def in_function(samples, name):
    return [sample for sample in samples if sample.get("symbol") == name]


@pytest.mark.parametrize("unprivileged", [False, True])
def test_every_fault_is_sampled_where_it_happened(record, workload, unprivileged):
    command = workload("sampled", "pages", calls=3, pages=200, status=7)
    recording = record(None, f"{EVERY_FAULT} -d", command, status=7, unprivileged=unprivileged)
    faults = in_function(recording.samples(), "touch")
    assert recording.run.stdout == "done\n"
    assert len(faults) == 600
    addresses = [int(sample.addr, 16) for sample in faults[:200]]
    assert addresses == [addresses[0] + page * os.sysconf("SC_PAGESIZE") for page in range(200)]
    event = recording.report().events[0]
    assert event.counted == event.period == event.samples


@pytest.mark.needs("tool:perf")
@pytest.mark.parametrize("flags", ["-g", "--call-graph dwarf"])
def test_perf_reads_symbols_stacks_and_build_ids(record, workload, machine, flags):
    command = workload("sampled", "pages", calls=2, pages=50)
    recording = record(None, f"{EVERY_FAULT} {flags}", command)
    stacks = recording.perf("script --no-inline -F ip,sym").strip().split("\n\n")
    assert len(stacks) == len(recording.samples())
    assert sum(bool(re.search(r"(?s) touch\n.* main\n", stack)) for stack in stacks) == 100
    assert re.search(r"\[\.\] touch", recording.perf("report --stdio -g none"))
    notes = machine.run("readelf -n", command[:1]).check().stdout
    assert re.search(r"Build ID: (\w+)", notes)[1] in recording.perf("buildid-list")


@pytest.mark.needs("root", "tool:perf")
def test_perf_reads_tracepoints_from_a_file_and_from_a_pipe(record, gateprof, workload, machine):
    command = workload("sampled", "writes", calls=5)
    recording = record(None, "-e syscalls:sys_enter_write", command)
    assert len(re.findall(WRITE_TO_77, recording.perf("script"))) == 5
    pipe = '"$0" record -e syscalls:sys_enter_write -o - -- "$@" | perf script -i -'
    piped = machine.run(["sh", "-c", pipe, gateprof.path], command).check()
    assert len(re.findall(WRITE_TO_77, piped.stdout)) == 5
    assert "done" in piped.stderr


@pytest.mark.parametrize("flags", ["-g", "--call-graph dwarf"])
def test_stacks_are_whole_through_code_without_frame_pointers(record, workload, flags):
    command = workload("sampled", "library", calls=2, flags="-O2 -fomit-frame-pointer")
    samples = record(None, f"-e cpu-clock -F 1000 {flags}", command).samples()
    sorting = [sample.stack for sample in samples if "helper" in sample.stack]
    assert len(sorting) > 10
    assert all("sort" in stack and "main" in stack for stack in sorting)


def test_frame_pointers_reach_past_the_copy_of_the_stack(record, workload):
    command = workload("sampled", "deep", us=50000, flags="-O1 -fno-omit-frame-pointer")
    stacks = [s.stack for s in in_function(record(None, "-F 1000 -g", command).samples(), "helper")]
    assert stacks and all("large_frame" in stack and "main" in stack for stack in stacks)


def test_stacks_that_are_cut_are_owned_up_to(record, workload):
    command = workload("sampled", "deep", us=50000, flags="-O2 -fomit-frame-pointer")
    assert "lack their outermost callers" in record(None, "-F 1000 -g", command).run.stderr


@pytest.mark.guests("arm64")
def test_a_register_is_shown_under_its_name(record, workload, machine):
    if machine.arch == "x86_64":
        name, event, turns = "r12", "cpu-clock:u", 200_000_000
    else:
        name, event, turns = "x19", "cycles:u", 2_000_000
    flags = f"-e {event} -c 250000 --user-regs={name},sp --intr-regs={name}"
    samples = record(None, flags, workload("sampled", "registers", turns=turns)).samples()
    held = in_function(samples, "hold_register")
    assert len(held) > 5
    assert all(set(sample.regs) == {name, "sp"} for sample in held)
    # The function's first and last instructions run with the caller's value.
    assert sum(s.regs[name] == s.intr_regs[name] == "0x1234abcd" for s in held) >= len(held) - 2


def test_a_running_process_is_attached_to(record, workload, machine):
    target = machine.start(workload("sampled", "faults", calls=10, threads=3, wait=1))
    running = record.start(None, f"{EVERY_FAULT} -g -p {target.wait_for('ready').pid}")
    wait_until(running.path.exists, "the recording")
    target.kill(signal.SIGUSR1)
    faults = in_function(running.result().samples(), "touch")
    assert len(faults) == 3 * 10 * 8
    assert all("fault_rounds" in s.stack and s.comm.startswith("sampled") for s in faults)


def test_a_process_whose_first_thread_has_ended_still_has_names(record, workload, machine):
    target = machine.start(workload("sampled", "orphan", calls=50))
    running = record.start(None, f"{EVERY_FAULT} -p {target.wait_for('ready').pid}")
    wait_until(running.path.exists, "the recording")
    target.kill(signal.SIGUSR1)
    assert len(in_function(running.result().samples(), "touch")) == 50


@pytest.mark.needs("root")
def test_samples_know_their_context(record, workload):
    samples = record(None, "-e cpu-clock", workload("sampled", "reads", calls=500, us=50)).samples()
    in_kernel = [sample for sample in samples if "kernel" in sample.object]
    assert any(sample.get("context") == "task" for sample in in_kernel)
    assert all(sample.get("context") != "hardirq" for sample in samples)


def test_limit_without_a_gate(record, workload):
    command = workload("sampled", "faults", calls=100, threads=4)
    recording = record(None, f"{EVERY_FAULT} --limit 123", command)
    assert len(recording.samples()) == 123
    assert recording.run.stdout == "done\n"


def test_the_old_recording_is_kept_and_a_refusal_touches_neither(gateprof, tmp_path):
    (tmp_path / "perf.data").write_text("first")
    gateprof("record -e nonsense -- true").check(125)
    gateprof("record -- no-such-command").check(127)
    assert [path.name for path in tmp_path.glob("perf.data*")] == ["perf.data"]
    gateprof("record -- true").check()
    assert (tmp_path / "perf.data.old").read_text() == "first"
    assert (tmp_path / "perf.data").read_bytes().startswith(b"PERFILE2")


def test_a_killed_recorder_leaves_a_readable_file(record, gateprof, workload):
    running = record.start(None, EVERY_FAULT, workload("sampled", "steps", calls=3000))
    running.process.wait_for("one")
    children = f"/proc/{running.process.pid}/task/{running.process.pid}/children"
    target = int(gateprof.machine.read(children))
    os.kill(target, signal.SIGUSR1)
    running.process.wait_for("two")
    recording = Recording(gateprof, running.path, None)
    wait_until(lambda: len(in_function(recording.samples(), "touch")) == 3000, "the samples")
    running.process.kill()
    running.process.wait()
    assert len(in_function(recording.samples(), "touch")) == 3000
    report = gateprof("report -i", running.path).check()
    assert "cut short" in report.stdout + report.stderr
    for word in ("three", "done"):
        os.kill(target, signal.SIGUSR1)
        wait_until(lambda: word in running.process.stdout, "the target to run on")


def test_a_full_disk_leaves_a_readable_file(gateprof, machine, workload, tmp_path):
    path = tmp_path / "perf.data"
    command = workload("sampled", "pages", calls=10, pages=1000)
    run = machine.run(
        "prlimit --fsize=100001", gateprof.path, f"record {EVERY_FAULT} -o", path, "--", command
    ).check(125)
    assert run.stdout == "done\n"
    assert "cannot write" in run.stderr
    assert 1000 < len(Recording(gateprof, path, run).samples()) < 100001 / 56
    report = gateprof("report -i", path).check()
    assert "cut short" in report.stdout + report.stderr


def test_kept_and_lost_samples_add_up(record, workload):
    recording = record(None, f"{EVERY_FAULT} -m 1", workload("sampled", "pages", calls=20))
    report = recording.report()
    # A few of the lost records may have been of maps and threads.
    assert 0 <= report.samples + report.lost - report.events[0].counted < 20
    assert bool(report.lost) == ("lost" in recording.run.stderr)


def test_a_buffer_is_emptied_as_it_fills(record, workload):
    """It holds 30 ms of samples, so emptying it by the clock alone would lose two in three."""
    command = workload("sampled", "paths", calls=100)
    report = record(None, "-e cpu-clock -F 2000 -g -m 2M", command).report()
    assert report.lost < report.samples / 3


@pytest.mark.needs("root")
def test_a_profile_that_lacks_the_kernel_says_so(record, gateprof, workload):
    command = workload("sampled", "reads", calls=2000, us=0)
    recording = record(None, "-e cpu-clock", command, unprivileged=True)
    event = recording.report().events[0]
    if event.period > event.counted / 2:
        pytest.skip("needs kernel.perf_event_paranoid at 2")
    assert "only user code is sampled" in recording.run.stderr
    assert event.partial and not event.disagrees
    assert "cover only part of that count" in gateprof("report -i", recording.path).stdout


def test_more_frames_than_the_kernel_follows_are_lowered_with_a_note(record):
    assert "perf_event_max_stack" in record(None, "--call-graph fp,65535", "true").run.stderr


def test_a_reader_that_pauses_does_not_hold_the_target_up(gateprof, workload, machine, tmp_path):
    """The reader starts only when the target has ended, which needs gateprof at each exec."""
    command = " ".join(map(str, workload("sampled", "pages", calls=2, pages=2000)))
    target = f"{command}; sleep 0.2; {command}; touch ended"
    pipe = (
        f'"$0" record {EVERY_FAULT} --in touch -o - -- sh -c "$1" | '
        "{ timeout 60 sh -c 'until [ -e ended ]; do sleep 0.05; done' && cat > piped; }"
    )
    run = machine.run(["sh", "-c", pipe, gateprof.path, target], cwd=tmp_path).check()
    assert len(in_function(Recording(gateprof, tmp_path / "piped", run).samples(), "touch")) == 8000


def test_a_period_that_cannot_be_had_is_rounded_with_a_note(record):
    assert "rounded to 10000" in record(None, "-e cpu-clock -c 500", "true").run.stderr


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("-F 100 -c 100", "-F and -c"),
        ("-F often", "often"),
        ("-m lots", "no size"),
        ("-m 5G", "too large"),
        ("--call-graph lbr", "branch records"),
        ("--call-graph drawf", "dwarf"),
        ("--user-regs=nope", "nope"),
        ("-e cpu-clock --context hardirq", "hardirq|never an interrupt"),
        ("-e cpu-clock:u --context softirq", "only user code"),
        ("-e cpu-clock/pid=1/", "not part of the target"),
        ("-o /no/such/folder/file", "cannot write"),
    ],
)
def test_what_cannot_work_is_refused_before_the_start(gateprof, flags, cause):
    run = gateprof("record", flags, "-- echo started").check(125)
    assert re.search(cause, run.stderr)
    assert not run.stdout


def test_the_first_release_s_recording_still_opens(gateprof):
    recording = Recording(gateprof, ROOT / "tests/formats/recording-0.1.data", None)
    samples = recording.samples()
    assert [sample.gates["parent"] for sample in samples] == [1] * 12 + [2] * 12
    assert all(sample.context == "task" for sample in samples)
    assert recording.report().events[0].counted == 24


@pytest.mark.guests("6.1")
def test_throttling_is_reported(record, gateprof, workload, machine):
    if machine.name == "host":
        pytest.skip("it changes a sysctl, which only a guest may have done to it")
    sysctl = "/proc/sys/kernel/perf_event_max_sample_rate"
    before = machine.read(sysctl).strip()
    machine.run(["sh", "-c", f"echo 250 > {sysctl}"]).check()
    try:
        recording = record(None, "-e cpu-clock -c 200000", workload("sampled", "paths", calls=50))
    finally:
        machine.run(["sh", "-c", f"echo {before} > {sysctl}"]).check()
    assert "throttled" in recording.run.stderr
    report = gateprof("report -i", recording.path).check()
    assert "throttled" in report.stdout + report.stderr
