"""Counting without gates. Known work is told from start-up's by a margin, or by a tracepoint."""

import re
import signal
from pathlib import Path

import pytest

START_UP = 200  # page faults, at most
PARANOID = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
users_may_count = pytest.mark.skipif(PARANOID != 2, reason="needs perf_event_paranoid 2")


def assert_faults(events, known):
    assert known <= events["page-faults"].total <= known + START_UP


def test_threads_and_children_are_followed(stat, workload):
    program = workload("faults", threads=4, calls=5, inside=500)
    result = stat(None, "-e page-faults", ["timeout", "60", *program])
    assert 10000 <= result.whole.events["page-faults"].total <= 10000 + 2 * START_UP


def test_no_inherit_counts_the_first_thread_only(stat, workload):
    result = stat(None, "--no-inherit -e page-faults", workload("faults", threads=4, calls=5))
    assert_faults(result.whole.events, 0)


def test_the_default_list_marks_what_is_missing(stat):
    events = stat(None, "", "true").whole.events
    names = "task-clock page-faults context-switches cycles instructions branch-misses cache-misses"
    assert list(events) == ["duration_time", *names.split()]
    assert events["task-clock"].total > 0
    for name in ("cycles", "instructions"):
        assert events[name].total or (events[name].total is None and events[name].reason)


@pytest.mark.needs("root")
def test_a_filter_belongs_to_the_tracepoint_before_it(stat):
    flags = (
        "-e syscalls:sys_enter_write/name=big/ --filter 'count > 100' "
        "-e syscalls:sys_enter_write/name=all/"
    )
    script = "dd if=/dev/zero bs=200 count=7 status=none; dd if=/dev/zero bs=9 count=5 status=none"
    events = stat(None, flags, ["sh", "-c", script]).whole.events
    assert (events["big"].total, events["all"].total) == (7, 12)


@pytest.mark.needs("root")
def test_a_bad_filter_is_refused(gateprof):
    run = gateprof("stat -e sched:sched_switch --filter 'nonsense == 1' -- echo started")
    assert "filter" in run.check(125).stderr and run.stdout == ""


@pytest.mark.needs("root")
def test_an_unmounted_tracefs_is_used_and_stays_unmounted(gateprof, machine):
    hide = 'umount -R /sys/kernel/tracing /sys/kernel/debug 2>/dev/null; exec "$@"'
    target = ["sh", "-c", "grep -c tracefs /proc/mounts; ls /proc/$$/fd"]
    run = machine.run(
        ["unshare", "-m", "sh", "-c", hide, "sh"],
        gateprof.path,
        "stat -x, -e sched:sched_process_exit --",
        target,
    ).check()
    assert run.stdout.split() == ["0", "0", "1", "2"]
    assert re.search("^[23],,sched:sched_process_exit", run.stderr, re.MULTILINE)


@pytest.mark.guests("6.1")
@pytest.mark.parametrize("unprivileged", [False, pytest.param(True, marks=users_may_count)])
def test_each_thread_gets_its_own_share(stat, workload, unprivileged):
    program = workload("faults", threads=8, calls=3, inside=500)
    result = stat(None, "--per-thread -e page-faults", program, unprivileged=unprivileged)
    whole = result.whole
    first, *others = sorted(row.events["page-faults"].total for row in whole.by)
    assert first + sum(others) == whole.events["page-faults"].total
    # Not every kernel reports a thread's share of a plain counter as it exits.
    if result.engine == "counter" and not others:
        assert "could not be told apart" in whole.by[0].events["page-faults"].reason
    else:
        assert len(others) == 8
        assert first < START_UP and all(1500 <= count <= 1520 for count in others)


@pytest.mark.needs("two-cpus")
def test_each_cpu_gets_its_own_share(stat, workload):
    program = ["taskset", "-c", "1", *workload("faults", calls=10, inside=500)]
    rows = {row.key.cpu: row for row in stat(None, "-A -e page-faults", program).whole.by}
    assert 5000 <= rows[1].events["page-faults"].total <= 5000 + 2 * START_UP
    assert_faults(rows[0].events, 0)


@pytest.mark.parametrize("flag, known", [("-p", 3000), ("-t", 1000)])
def test_attaching(stat, machine, workload, flag, known):
    crew = machine.start(workload("crew")).wait_for("ready")
    second = re.search(r"thread 2 is (\d+)", crew.stdout).group(1)
    target = crew.pid if flag == "-p" else second
    script = f"kill -{signal.SIGUSR1.value} {crew.pid}; while [ -e /proc/{second} ]; do :; done"
    result = stat(None, f"{flag} {target} -e page-faults", ["sh", "-c", f"{script}; sleep 0.3"])
    assert_faults(result.whole.events, known)


@pytest.mark.needs("root")
def test_the_whole_machine_includes_the_command(stat, workload):
    events = stat(None, "-a -e page-faults,cpu-clock", workload("faults", calls=20)).whole.events
    assert events["page-faults"].total >= 10000
    assert events["cpu-clock"].total >= 0.9 * events["duration_time"].total


@pytest.mark.needs("root")
def test_a_cgroup_counts_only_its_members(stat, machine, workload, tmp_path):
    mounts = re.search(r"(\S+) cgroup2 ", machine.read("/proc/mounts"))
    if not mounts:
        pytest.skip("needs cgroup2 mounted")
    group = f"{mounts.group(1)}/gateprof-{tmp_path.name}"
    if machine.run(["mkdir", group]).status:
        pytest.skip("needs to make a cgroup")
    program = " ".join(map(str, workload("faults", calls=10, inside=500)))
    script = f"{program}; echo $$ > {group}/cgroup.procs; exec {program}"
    try:
        result = stat(None, f"-G gateprof-{tmp_path.name} -e page-faults", ["sh", "-c", script])
    finally:
        machine.run(["rmdir", group])
    assert_faults(result.whole.events, 5000)


@users_may_count
def test_an_ordinary_user_gets_user_level_counts_marked(stat, workload):
    result = stat(None, "-e page-faults", workload("faults", calls=10), unprivileged=True)
    assert_faults(result.whole.events, 5000)
    assert "user space only" in str(result.whole)


@users_may_count
def test_an_ordinary_user_gets_context_switches(stat, workload):
    program = workload("timed", calls=50, us=10)
    events = stat(None, "-e context-switches", program, unprivileged=True).whole.events
    assert 100 <= events["context-switches"].total < 200


@users_may_count
def test_more_context_switches_than_a_ring_holds(stat):
    program = ["/usr/bin/python3", "-c", "import time\nfor _ in range(15000): time.sleep(1e-5)"]
    switches = stat(None, "-e cs", program, unprivileged=True).whole.events["cs"]
    # A CPU's ring holds 5,461 switches. A sleep that short can end before its thread has left.
    assert switches.total > 13000 and "estimated" not in switches


@users_may_count
@pytest.mark.parametrize("flags", ["-a", "-e page-faults:k", "-e cpu-migrations"])
def test_what_an_ordinary_user_may_not_count_is_refused(gateprof, flags):
    run = gateprof("stat", flags, "-- true", unprivileged=True).check(125)
    assert "perf_event_paranoid" in run.stderr


def test_where_perf_events_are_barred_time_remains(gateprof, machine, workload):
    barred = workload("no_perf_events")
    run = machine.run(barred, gateprof.path, "stat -- sleep 0.01").check()
    assert "duration_time" in run.stderr and "barred" in run.stderr
    assert "barred" in machine.run(barred, gateprof.path, "stat -e cs -- true").check(125).stderr
    doctor = machine.run(barred, gateprof.path, "doctor")
    assert re.search("software events +no .*barred", doctor.stdout)


@pytest.mark.needs("exact-counters")
@pytest.mark.cpus("zen")
def test_multiplexed_counters_are_scaled_and_their_ratio_withheld(machine, stat, workload):
    if machine.cpu:
        machine.model("zen", by_time=True, counters=8)
    program = workload("timed", calls=20, us=30000 if machine.cpu else 5000)
    many = ",".join(f"instructions/name=i{n}/" for n in range(12))
    whole = stat(None, f"-e cycles,{many} --metric r=i0/i6", program).whole
    for n in range(12):
        assert 0.3 < whole.events[f"i{n}"].coverage < 0.7
        assert whole.events[f"i{n}"].total == pytest.approx(whole.events["i0"].total, rel=0.05)
    assert "same time" in str(whole.metrics)


@pytest.mark.needs("exact-counters")
@pytest.mark.cpus("zen")
def test_a_group_too_large_is_refused_unless_it_is_weak(gateprof, stat, machine, workload):
    group = "{" + ",".join(f"instructions/name=i{n}/" for n in range(9)) + "}"
    assert ":W" in gateprof("stat -e", group, "-- true").check(125).stderr
    program = workload("retired") if machine.cpu else "true"
    events = stat(None, f"-e {group}:W", program).whole.events
    # Which of them have a counter during so short a program is chance. Five always do.
    assert sum(bool(events[f"i{n}"].total) for n in range(9)) >= 5


def findings(run):
    return dict(re.findall(r"^(\S.{17}) (\w+)", run.check().stdout, re.MULTILINE))


@pytest.mark.needs("root")
@pytest.mark.guests("arm64")
def test_doctor_agrees_with_sysfs(gateprof, machine):
    found = {title.strip(): state for title, state in findings(gateprof("doctor")).items()}
    pmus = machine.run("ls /sys/bus/event_source/devices").stdout.split()
    has_counters = any(pmu.startswith(("cpu", "armv")) for pmu in pmus)
    assert found["software events"] == found["tracepoints"] == "yes"
    assert found["kernel engine"] != "no"
    assert (found["inline engine"] == "yes") == (machine.arch == "x86_64")
    assert (found["kprobes"] == "yes") == ("kprobe" in pmus)
    assert (found["hardware counters"] != "no") == has_counters


@users_may_count
def test_doctor_tells_an_ordinary_user_the_remedy(gateprof):
    text = gateprof("doctor", unprivileged=True).check().stdout
    assert re.search(r"kernel engine +no .*\n +remedy: .*root", text)
    assert re.search(r"software events +partly .*user level.*\n +remedy: .*paranoid", text)


@pytest.mark.needs("root")
@pytest.mark.guests("6.12")
def test_the_remedy_works_at_debian_s_own_level_of_paranoia(gateprof, machine):
    if machine.name == "host":
        pytest.skip("it changes a sysctl, which only a guest may have done to it")

    def count_with(capability):
        user = "setpriv --reuid=65534 --regid=65534 --clear-groups"
        flags = f"--inh-caps=+{capability} --ambient-caps=+{capability}"
        return machine.run(user, flags, gateprof.path, "stat -e page-faults -- true")

    sysctl = "/proc/sys/kernel/perf_event_paranoid"
    before = machine.read(sysctl).strip()
    machine.run(["sh", "-c", f"echo 3 > {sysctl}"]).check()
    try:
        refusal = count_with("perfmon").check(125).stderr
        count_with("sys_admin").check()
    finally:
        machine.run(["sh", "-c", f"echo {before} > {sysctl}"]).check()
    assert "CAP_SYS_ADMIN" in refusal and "CAP_PERFMON" not in refusal
