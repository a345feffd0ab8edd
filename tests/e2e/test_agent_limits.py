"""Programs that leave the agent little room, under the engine that gateprof chooses by itself."""

import signal

import pytest

from harness.program import Result, parse_json, public_copy

pytestmark = pytest.mark.needs("x86_64")
SYS_PTRACE, SYS_KCMP, SYS_PIDFD_GETFD = 101, 312, 438


@pytest.fixture(params=[False, True], ids=["as-is", "as-nobody"])
def user(request):
    return {"unprivileged": request.param}


def is_exact(gate):
    return (gate.unclosed, gate.missed) == (0, 0) and "reason" not in gate.events["page-faults"]


@pytest.mark.parametrize("bare_tls", [0, 1])
def test_tasks_that_share_memory_are_measured_apart(stat, workload, user, bare_tls):
    program = workload("confined", "shares_memory", bare_tls=bare_tls, flags="-Wl,-z,now")
    gate = stat("auto", "--in work --by thread", program, **user)
    assert (gate.engine, sorted(row.spans for row in gate.by)) == ("inline", [20000, 20000, 20001])
    assert is_exact(gate)


@pytest.mark.parametrize("data, again", [(0, 0), (1, 0), (0, 1)])
def test_the_agent_uses_none_of_a_limit_that_the_target_sets(
    machine, stat, workload, user, data, again
):
    program = workload("confined", "limits_itself", data=data, exec=again)
    *limits, mapped = machine.run(program).check().stdout.split()
    gate = stat("auto", "--in work", program, **user)
    assert (gate.engine, gate.spans) == ("inline", 1)
    assert gate.run.stdout.split()[:2] == limits == ["64", "96"]
    assert int(gate.run.stdout.split()[2]) - int(mapped) in (0, 1)


@pytest.mark.parametrize("options", ["", "--by arg0 --top 3", "--if 'arg0 >= 0' --by caller"])
def test_a_probe_needs_little_of_the_stack(stat, workload, user, options):
    program = workload("confined", "has_small_stack", bytes=1024, flags="-Wl,-z,now")
    gate = stat("auto", f"--in work {options}", program, **user)
    assert (gate.engine, gate.spans) == ("inline", 3000)


def test_a_filter_before_the_first_span_costs_no_counter(stat, workload, user):
    gate = stat("auto", "--in touch -e page-faults", workload("confined", "filters_first"), **user)
    assert (gate.engine, gate.events["page-faults"].total) == ("inline", 50)
    assert "reason" not in gate.events["page-faults"]


@pytest.mark.parametrize("attached", [False, True])
def test_a_stopped_gateprof_holds_nothing_up(machine, stat, workload, user, attached):
    program = workload("confined", "churns")
    if attached:
        target = machine.start(program, **user).wait_for("ready")
        timer = ["sh", "-c", f"echo attached; tail --pid={target.pid} -f /dev/null"]
        running = stat.start("auto", f"--in work -p {target.pid}", timer, **user)
        running.process.wait_for("attached")
    else:
        running = stat.start("auto", "--in work", program, **user)
        target = running.process.wait_for("ready")
    running.process.kill(signal.SIGSTOP)
    machine.run(f"kill -USR1 {target.stdout.split()[0]}").check()
    target.wait_for("done")
    running.process.kill(signal.SIGCONT)
    if attached:
        target.wait().check()
        target.kill_group()
    gate = running.result()
    # The threads and the forks count on. The new programs got no agent, and that is said.
    assert (gate.engine, gate.spans) == ("inline", 200)
    assert "did not answer" in " ".join(gate.whole.notes)


def test_an_agent_that_never_started_is_noticed_at_once(stat, workload, user):
    """The hard limit on descriptors leaves it none for its shared memory."""
    static = workload.build("confined", flags="-static")
    gate = stat("auto", "--pending --in work", ["prlimit", "--nofile=4", static, "returns"], **user)
    assert gate.engine == "inline" and not gate.spans
    assert "never started" in " ".join(gate.whole.notes)
    assert "without the agent" in gate.events["duration_time"].reason


def test_code_that_may_not_be_made_writable_is_patched_from_outside(stat, workload, user):
    wrapper = workload("confined", "forbids_writing_code")
    options = "--in work --in libc.so.6:getrlimit"
    gate = stat("auto", options, wrapper, wrapper[0], "limits_itself", **user)
    assert (gate.engine, gate.gate("work").spans) == ("inline", 1)
    assert gate.gate("libc.so.6:getrlimit").spans > 0 and is_exact(gate.gate("work"))


def under_filters(machine, workload, numbers, user):
    wrappers = [word for number in numbers for word in workload("confined", "bars", number)]
    command = [*wrappers, public_copy(machine), "stat", "--json", "--in", "work", "--"]
    script = f"{workload('confined')[0]} returns; exit"
    return machine.run(command, ["sh", "-c", script], **user)


def test_a_container_s_usual_filter_lets_the_agent_in(machine, workload, user):
    run = under_filters(machine, workload, [SYS_KCMP, SYS_PIDFD_GETFD], user).check()
    gate = Result(parse_json(run.stderr))
    assert (gate.engine, gate.spans) == ("inline", 1) and is_exact(gate)


@pytest.mark.needs("root")
def test_without_ptrace_the_kernel_engine_runs_or_the_reason_is_given(machine, workload, user):
    run = under_filters(machine, workload, [SYS_PTRACE], user)
    if user["unprivileged"]:
        assert "needs ptrace" in " ".join(run.check(125).stderr.split())
    else:
        assert Result(parse_json(run.check().stderr)).engine == "kernel"
