"""Many periods on one sampler, and groups whose samples carry other counters."""

import os
import re
import shutil
import signal
from collections import Counter

import mock_sysfs
import pytest

from harness.machine import wait_until

ONE_CPU = "taskset -c 0"


def subscriptions(event, modifier="", **periods):
    terms = (f"{event}/period={period},name={name}/{modifier}" for name, period in periods.items())
    return "--share-sampler -e " + ",".join(terms)


def perf_descriptors(pid):
    links = (os.readlink(f"/proc/{pid}/fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd"))
    return sum("perf_event" in link for link in links)


def test_three_timers_get_their_shares(record, workload):
    periods = {"fine": 100_000, "middle": 250_000, "coarse": 1_000_000}
    command = workload("sampled", "paths", calls=1, us=1_000_000)
    report = record(None, subscriptions("cpu-clock", **periods), command).report()
    ticks = report.events[0].samples
    # A busy hypervisor swallows timer interrupts, so the ticks are the measure of time here.
    assert 0.8 * 20000 < ticks < 1.1 * 20000
    for event in report.events:
        assert event.samples == pytest.approx(ticks * 100_000 / periods[event.name], abs=4)


def test_more_subscriptions_take_no_more_descriptors(record, workload):
    def count(**periods):
        command = workload("sampled", wait=1)
        running = record.start(None, subscriptions("cpu-clock", **periods), command)
        return perf_descriptors(running.process.wait_for("ready").pid)

    # On each CPU the sampler, and the event that tells of maps and threads.
    assert count(a=100_000) == count(a=100_000, b=250_000, c=1_000_000) == 2 * os.cpu_count()


def check_counts(report, periods):
    for event in report.events:
        assert abs(event.samples - event.counted // periods[event.name]) <= 1
        assert abs(event.counted - event.period) < periods[event.name] + min(periods.values())


@pytest.mark.parametrize("gate", ["", pytest.param("--in touch", marks=pytest.mark.needs("root"))])
def test_periods_that_are_no_multiples_are_right_to_one_sample(record, workload, machine, gate):
    periods = {"a": 7, "b": 10, "c": 64}
    command = workload("sampled", "pages", calls=20, pages=1000, wait=1)
    target = machine.start(ONE_CPU, command).wait_for("ready")
    flags = subscriptions("page-faults", "u", **periods)
    running = record.start(None, f"{flags} {gate} -p {target.pid}")
    wait_until(running.path.exists, "the recording")
    target.kill(signal.SIGUSR1)
    report = running.result().report()
    assert 20000 <= report.events[0].counted < 20100
    check_counts(report, periods)


@pytest.mark.needs("exact-counters")
@pytest.mark.cpus("zen")
@pytest.mark.parametrize("gate", ["", "--in hold_register"])
def test_cycles_are_shared_as_exactly(record, workload, machine, engine, gate):
    if gate and machine.name == "arm64":
        pytest.skip("the gate has the cycle counter, and QEMU's others do not interrupt on time")
    periods = {"a": 70_000, "b": 100_000, "c": 640_000}
    command = workload("sampled", "registers", turns=5_000_000)
    report = record(engine, subscriptions("cycles", "u", **periods) + f" {gate}", command).report()
    assert report.events[0].counted > 10_000_000
    check_counts(report, periods)


@pytest.mark.needs("root")
@pytest.mark.alone
def test_threads_get_only_their_own_samples(record, workload):
    events = "page-faults/period=10,thread=first,name=a/u,page-faults/period=25,thread=second,"
    events += "name=b/u,page-faults/period=1,name=all/u"
    command = workload("sampled", "named", calls=1000)
    recording = record(None, f"-a --share-sampler -e {events}", command)
    seen = Counter((s.event, s.comm) for s in recording.samples())
    assert {key for key in seen if key[0] != "all"} == {("a", "first"), ("b", "second")}
    assert 1000 <= seen["all", "first"] < 1020 and 1000 <= seen["all", "second"] < 1020
    assert seen["a", "first"] == seen["all", "first"] // 10
    assert seen["b", "second"] == seen["all", "second"] // 25


@pytest.mark.needs("root")
def test_a_process_gets_only_its_own_samples(record, workload, machine):
    mine, other = (machine.start(workload("sampled", "pages", calls=1, wait=1)) for _ in "ab")
    event = f"page-faults/period=1,pid={mine.wait_for('ready').pid}/u"
    running = record.start(None, f"-e {event} -p {mine.pid},{other.wait_for('ready').pid}")
    wait_until(running.path.exists, "the recording")
    mine.kill(signal.SIGUSR1)
    other.kill(signal.SIGUSR1)
    samples = running.result().samples()
    assert {sample.pid for sample in samples} == {mine.pid} and len(samples) >= 1000


@pytest.mark.parametrize("added", [5, 40])
def test_adding_and_removing_disturbs_no_other(record, workload, machine, tmp_path, added):
    commands, answers = tmp_path / "commands", tmp_path / "answers"
    os.mkfifo(commands)
    os.mkfifo(answers)
    target = machine.start(ONE_CPU, workload("sampled", "steps", calls=8000)).wait_for("one")
    flags = subscriptions("page-faults", "u", a=20, b=70)
    running = record.start(None, f"{flags} --control fifo:{commands},{answers} -p {target.pid}")
    with open(commands, "w", buffering=1) as control, open(answers) as answer:
        for command, next_word in [
            ("ping", "two"),
            (f"add page-faults/period={added},name=late/u", "three"),
            ("remove late", "done"),
        ]:
            print(command, file=control)
            assert "ack" in answer.readline()
            target.kill(signal.SIGUSR1)
            target.wait_for(next_word)
    recording = running.result()
    seen = Counter(sample.event for sample in recording.samples())
    assert abs(seen["late"] - 8000 / added) <= 1
    assert abs(seen["a"] - 24000 / 20) <= 2 and abs(seen["b"] - 24000 / 70) <= 2
    if shutil.which("perf"):
        assert Counter(recording.perf("script -F event").replace(":", "").split()) == seen


def test_a_frequency_cannot_share(gateprof):
    run = gateprof("record --share-sampler -e page-faults/freq=9/,page-faults/period=7/ -- true")
    assert "give each a period=" in run.check(125).stderr


def test_ibs_shares_unasked_and_keeps_its_period_rules(gateprof, tmp_path):
    env = {"SYSFS_PATH": mock_sysfs.build(tmp_path, "amd")}
    events = "ibs_op/period=1000000,name=a/,ibs_op/period=50001,name=b/,ibs_fetch/period=65536/"
    plan = gateprof(f"record --dry-run -a -e {events}", env=env).check().stdout
    assert "a: period 1000000, one of 2 on a shared sampler of period 50000" in plan
    assert re.search(r"ibs_fetch/period=65536/: period 65536\n", plan)
    assert re.search(r"note: .*50001", plan)
    gateprof("record --dry-run -a -e ibs_op/period=16/", env=env).check(125)
    clash = "ibs_op/period=65536/,ibs_op/cnt_ctl=1,period=65536/"
    assert "one IBS unit" in gateprof(f"record --dry-run -a -e {clash}", env=env).check(125).stderr


@pytest.mark.parametrize(
    "tree, event", [("intel", "mem-loads"), ("amd", "ibs_op"), ("arm64", "arm_spe")]
)
def test_mem_picks_the_load_latency_event(gateprof, tmp_path, tree, event):
    env = {"SYSFS_PATH": mock_sysfs.build(tmp_path, tree)}
    plan = gateprof("record --dry-run --mem -- true", env=env).check().stdout
    assert event in plan and "data addresses" in plan and "latencies" in plan


@pytest.mark.needs("x86_64")
def test_a_precise_event_refuses_segment_registers(gateprof, tmp_path):
    env = {"SYSFS_PATH": mock_sysfs.build(tmp_path, "intel")}
    flags = "record --dry-run --intr-regs=ax,cs -e"
    assert "cs" in gateprof(flags, "cycles:p -- true", env=env).check(125).stderr
    gateprof(flags, "cycles -- true", env=env).check()


@pytest.mark.guests("6.1")
@pytest.mark.needs("tool:perf")
@pytest.mark.parametrize("gate", ["", "--in touch"])
def test_samples_carry_their_group(record, workload, gate):
    flags = f"-e '{{page-faults/period=100,name=lead/u,minor-faults/name=member/u}}:S' {gate}"
    recording = record(None, flags, ONE_CPU, workload("sampled", "pages", calls=5))
    rows = [line.split() for line in recording.perf("script -F period,event").splitlines()]
    members = [int(period) for period, event in rows if event == "member:"]
    assert len(members) >= 49
    assert Counter(members)[100] >= len(members) - 3


@pytest.mark.needs("root")
def test_a_groups_readings_add_up_over_several_threads(record, workload):
    flags = "-c 5 -e '{page-faults:u,minor-faults:u}:S'"
    command = workload("sampled", "faults", calls=20, threads=8)
    leader, member = record(None, flags, ONE_CPU, command).report().events
    assert leader.period == 5 * leader.samples >= 8 * 20 * 15
    assert member.period == pytest.approx(leader.period, rel=0.02)


def rate_per_us(samples, name):
    first, last = samples[0], samples[-1]
    return (last.read[name] - first.read[name]) / (last.time - first.time) * 1000


@pytest.mark.needs("uncore")
@pytest.mark.parametrize("gate", ["", "--in hold_register"])
def test_samples_carry_an_uncore_counter_that_the_kernel_will_not_group(record, workload, gate):
    flags = f"-c 200000 -e '{{cycles:u,uncore_test_0/ticks/}}:S' {gate}"
    recording = record(None, flags, workload("sampled", "registers", turns=5_000_000))
    samples = recording.samples("cycles:u")
    assert len(samples) > 20
    assert rate_per_us(samples, "uncore_test_0/ticks/") == pytest.approx(100, rel=0.01)


@pytest.mark.needs("root", "msr", "two-cpus", "tool:perf")
def test_only_the_owning_cpu_carries_the_uncore_reading(record, stat, workload, tmp_path):
    env = {"SYSFS_PATH": mock_sysfs.build(tmp_path, "msr-uncore")}
    name, work = "uncore_imc_0/clockticks/", workload("sampled", "paths", calls=1, us=50000)
    both = ["sh", "-c", 'taskset -c 0 "$@"; taskset -c 1 "$@"', "sh", *work]
    recording = record(None, f"-F 1000 -e '{{cpu-clock,{name}}}:S'", both, env=env)
    samples = recording.samples("cpu-clock")
    assert {sample.cpu for sample in samples} >= {0, 1}
    assert all((name in sample.read) == (sample.cpu == 0) for sample in samples)
    whole = stat(None, "-e msr/tsc/,task-clock", work).whole.events
    tsc_per_us = whole["msr/tsc/"].total / whole["task-clock"].total * 1000
    owned = [sample for sample in samples if sample.cpu == 0]
    assert rate_per_us(owned, name) == pytest.approx(tsc_per_us, rel=0.02)
    assert recording.perf("script -F event").count(name) == len(owned)
    assert "counts the whole socket" in recording.run.stderr


@pytest.mark.needs("root", "msr")
def test_an_uncore_event_cannot_sample_alone(gateprof, tmp_path):
    env = {"SYSFS_PATH": mock_sysfs.build(tmp_path, "msr-uncore")}
    run = gateprof("record -e uncore_imc_0/clockticks/ -- true", env=env)
    assert "cannot sample" in run.check(125).stderr
