"""What only an agent inside the target could get wrong."""

import re
import shutil
import signal

import pytest

from harness.program import Result, parse_json, public_copy

pytestmark = [pytest.mark.needs("x86_64"), pytest.mark.engines("inline", "inline-user")]
TOUCH = "--in touch -e page-faults"
SHARED_LIBRARY = "-O2 -shared -fPIC"
AWKWARD = """rip_relative rip_immediate short_branch counter_branch call_first indirect_call_first
    call_is_seen branch_target loop_inside loop_to_entry lone_ret_targeted padded table_near_exit
    borrower after_sizeless packed tight_loop""".split()


@pytest.fixture
def unharmed(machine, stat, engine):
    """Runs a program bare and gated, compares the two, and gives the result."""

    def run(options, program, **more):
        bare = machine.run(program, **more).check()
        result = stat(engine, options, program, **more)
        assert result.run.stdout == bare.stdout
        return result

    return run


def faults(gate):
    return gate.spans, gate.events["page-faults"].per_span.p50


def refusal(gateprof, engine, *arguments):
    return gateprof("stat", *arguments, engine=engine).check(125).stderr


@pytest.mark.parametrize("flags", ["-O2", "-O2 -no-pie"])
@pytest.mark.soft
def test_displaced_instructions_do_what_they_did(unharmed, workload, flags):
    options = [word for name in AWKWARD for word in ("--in", name)]
    result = unharmed(options, workload("awkward", flags=flags))
    counts = {gate.name: (gate.spans, gate.unclosed, gate.missed) for gate in result.gates}
    assert counts == {name: (10, 0, 0) for name in AWKWARD}


@pytest.mark.parametrize(
    "function, reason",
    [("too_short", "shorter than a jump"), ("entered_from_outside", "jumps into")],
)
def test_what_cannot_be_patched_is_refused(gateprof, workload, engine, function, reason):
    assert reason in refusal(gateprof, engine, "--in", function, "--", workload("awkward"))


def test_a_glob_marks_what_cannot_be_patched(unharmed, workload):
    result = unharmed("--in t[ow][oi][_c]*", workload("awkward"))
    assert result.gate("twice").spans == 20
    duration = result.gate("too_short").events["duration_time"]
    assert duration.total is None and "shorter than a jump" in duration.reason


@pytest.mark.needs("root")
@pytest.mark.engines("auto")
@pytest.mark.parametrize(
    "function, flags, chosen, reason",
    [
        ("padded", "-O2", "inline", "patched"),
        ("too_short", "-O2", "kernel", "shorter than a jump"),
        ("padded", "-O2 -static", "inline", "patched"),
    ],
)
def test_auto_falls_back_and_says_why(
    gateprof, stat, workload, engine, function, flags, chosen, reason
):
    program = workload("awkward", flags=flags)
    result = stat(engine, f"--in {function}", program)
    assert (result.engine, result.spans) == (chosen, 10)
    plan = gateprof(f"stat --dry-run --in {function} --", program).check()
    assert reason in plan.stdout + plan.stderr


def test_a_setuid_program_is_refused(gateprof, workload, engine, tmp_path):
    program = tmp_path / "privileged"
    shutil.copy(workload.build("unruly"), program)
    program.chmod(0o4755)
    assert "setuid" in refusal(gateprof, engine, "--in touch --", program, "plain")
    program.unlink()


@pytest.mark.parametrize("options", ["-e duration_time", "-e page-faults,task-clock --top 1"])
@pytest.mark.soft
def test_registers_flags_errno_and_the_stack_are_untouched(unharmed, workload, options):
    result = unharmed(f"--in still --in many --in caller_of {options}", workload("untouched"))
    assert [gate.spans for gate in result.gates] == [100] * 3


@pytest.mark.parametrize("case", ["looks_around", "fails_to_exec"])
@pytest.mark.parametrize("preload", [[], ["LD_PRELOAD=libm.so.6"]])
@pytest.mark.soft
def test_no_variable_or_descriptor_of_ours_is_seen(unharmed, workload, case, preload):
    program = ["env", "-i", "A=1", *preload, *workload("unruly", case)]
    assert faults(unharmed(TOUCH, program)) == (10, 5)


def test_the_first_program_keeps_its_own_preload(stat, workload, engine):
    library = workload.build("early_library", flags=SHARED_LIBRARY, output="libearly.so")
    program = workload("unruly", "looks_around")
    result = stat(engine, "--in libearly.so:early", program, env={"LD_PRELOAD": library})
    assert re.findall(r"(?m)^(?:LD_PRELOAD|GATEPROF_AGENT)=.*", result.run.stdout) == [
        f"LD_PRELOAD={library}"
    ]
    assert result.spans == 3


@pytest.mark.engines("auto")
def test_calls_from_a_library_s_resolver_are_counted(unharmed, workload):
    library = workload.build("resolving_library", flags=SHARED_LIBRARY, output="libresolving.so")
    program = workload("unruly", "plain", flags=["-Wl,--no-as-needed", library])
    result = unharmed("--in resolving", program)
    assert (result.engine, result.spans) == ("inline", 1)


def test_calls_before_main_are_counted(unharmed, workload):
    assert unharmed("--in early_too", workload("early")).spans == 3


@pytest.mark.parametrize(
    "case, spans",
    [
        ("closes_everything", 40),
        ("forks_strangely", 50),
        ("churns_threads", 7000),
        ("churns_processes", 2000),
    ],
)
def test_every_thread_and_child_gets_its_counters(unharmed, workload, case, spans):
    gate = unharmed(TOUCH, workload("unruly", case))
    assert faults(gate) == (spans, 5)
    assert gate.events["page-faults"].per_span.min == 5
    assert "reason" not in gate.events["page-faults"]


def test_a_rejected_span_makes_no_row(stat, workload, engine):
    gate = stat(engine, "--in twice --if 'arg0 > 7' --by arg0", workload("awkward"))
    assert (gate.spans, gate.rejected, [row.spans for row in gate.by]) == (4, 16, [2, 2])


@pytest.mark.soft
def test_a_thread_may_be_cancelled_anywhere(unharmed, workload):
    result = unharmed("--in waits --in read --in tiny", workload("unruly", "cancels_threads"))
    assert (result.gate("waits").spans, result.gate("waits").unclosed) == (0, 20)


@pytest.mark.soft
def test_libraries_come_and_go_while_threads_run(unharmed, workload):
    library = workload.build("early_library", flags=SHARED_LIBRARY, output="libearly.so")
    program = workload("unruly", "loads_while_running", str(library))
    result = unharmed("--in libearly.so:early --in tiny -e page-faults", program)
    assert faults(result.gates[0]) == (80, 5)


@pytest.mark.parametrize("case", ["takes_signals", "jumps_from_signals"])
def test_signals_may_interrupt_the_agent_anywhere(stat, workload, engine, case):
    result = stat(engine, f"--in in_handler --in tiny {TOUCH}", workload("unruly", case))
    handler = result.gate("in_handler")
    assert (handler.spans, handler.missed) == (int(result.run.stdout), 0)
    assert faults(result.gate("touch")) == (10, 5)
    assert case == "jumps_from_signals" or result.gate("tiny").unclosed == 0


@pytest.mark.parametrize("case, spans", [("filters_then_execs", 30), ("filters_behind_libc", 20)])
def test_a_filter_costs_only_the_counters_that_it_forbids(unharmed, workload, case, spans):
    gate = unharmed(TOUCH, workload("unruly", case))
    assert faults(gate) == (spans, 5)
    assert "seccomp" in gate.events["page-faults"].reason


@pytest.mark.soft
def test_strict_seccomp_leaves_spans_missed(unharmed, workload):
    gate = unharmed("--in tiny", workload("unruly", "turns_strict"))
    assert (gate.spans, gate.missed) == (1, 1)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV])
@pytest.mark.soft
def test_results_survive_the_target(stat, workload, engine, number):
    program = workload("unruly", "dies", signal=int(number))
    result = stat(engine, f"--in die {TOUCH}", program, status=128 + number)
    assert faults(result.gate("touch")) == (10, 5)
    assert result.gate("die").unclosed == 1


@pytest.mark.parametrize("seed", [1, 2])
def test_noise_in_the_shared_memory_is_survived_and_marked(stat, workload, engine, seed):
    program = workload("unruly", "vandalises", seed=seed)
    gate = stat(engine, f"{TOUCH} --by thread --top 3", program)
    assert gate.events["duration_time"].reason


def test_the_agent_calls_nothing_that_is_gated(unharmed):
    options = "--in malloc --in free --in memcpy --in pthread_mutex_lock --in mmap --in syscall"
    script = "import threading; t = threading.Thread(target=print, args=[1]); t.start(); t.join()"
    result = unharmed(options, ["/usr/bin/python3", "-S", "-c", script])
    for name in ("malloc", "memcpy", "pthread_mutex_lock"):
        assert result.gate(name).spans > 0
        assert (result.gate(name).unclosed, result.gate(name).missed) == (0, 0)


@pytest.mark.soft
def test_all_of_libc_and_the_loader_can_be_gated_at_once(unharmed):
    """Some of their symbols are no functions: the top of the stack is no return address there."""
    options = "--in libc.so.6:* --in ld-linux-x86-64.so.2:* -e duration_time"
    script = 'trap "echo trapped" USR1; kill -USR1 $$; echo "$# $(echo a | tr a b)"'
    assert unharmed(options, ["bash", "-c", script, "bash", "1", "2"]).gate("fork").spans > 0


@pytest.mark.engines("auto")
@pytest.mark.parametrize("sanitizer", ["address", "undefined", "thread", "leak"])
def test_a_sanitizer_runs_beside_the_agent(unharmed, workload, sanitizer):
    program = workload("unruly", "plain", flags=f"-O2 -fsanitize={sanitizer}")
    result = unharmed("--in touch", program)
    assert (result.engine, result.spans) == ("inline", 10)


@pytest.mark.parametrize("second", ["{static}", "ulimit -v 100000; {dynamic}"])
def test_a_static_or_cramped_child_is_followed(stat, workload, engine, second):
    dynamic, static = (workload.build("unruly", flags=flags) for flags in ("-O2", "-O2 -static"))
    script = f"{dynamic} plain; {second.format(static=static, dynamic=dynamic)} plain"
    gate = stat(engine, f"--pending {TOUCH}", "sh", stdin=script)
    assert faults(gate) == (20, 5)
    assert "reason" not in gate.events["page-faults"]


@pytest.mark.needs("root")
def test_a_setuid_child_goes_to_the_kernel_engine_or_is_marked(stat, workload, engine, tmp_path):
    plain, privileged = workload.build("unruly"), tmp_path / "privileged"
    shutil.copy(plain, privileged)
    privileged.chmod(0o2755)
    gate = stat(engine, f"--pending {TOUCH}", "sh", stdin=f"{plain} plain; {privileged} plain")
    privileged.unlink()
    if engine == "inline":
        assert faults(gate) == (20, 5)
    else:
        assert faults(gate) == (10, 5)
        assert "without the agent" in gate.events["page-faults"].reason


@pytest.mark.needs("root")
@pytest.mark.engines("inline")
@pytest.mark.parametrize(
    "wrapper",
    [
        "setpriv --reuid 65534 --regid 65534 --clear-groups",
        "unshare --pid --fork",
        "unshare --pid --fork --mount-proc",
        "unshare --net --mount",
    ],
)
def test_other_users_and_namespaces_are_followed(stat, workload, engine, wrapper):
    assert faults(stat(engine, TOUCH, wrapper.split() + workload("unruly", "plain"))) == (10, 5)


@pytest.mark.needs("msr", "root")
@pytest.mark.engines("inline")
def test_a_counter_that_needs_a_system_call_is_still_right(stat, workload, engine):
    """The time stamp counter runs with the thread, so two spans' counts are as their CPU times."""
    rates = []
    for microseconds in (2000, 8000):
        gate = stat(engine, "--in work -e msr/tsc/,task-clock", workload("timed", us=microseconds))
        rates.append(gate.events["msr/tsc/"].per_span.p50 / gate.events["task-clock"].per_span.p50)
    assert rates[0] == pytest.approx(rates[1], rel=0.1) and 0.5 < rates[0] < 10


@pytest.mark.needs("counters")
@pytest.mark.cpus("zen")
def test_real_counters_are_read_through_their_page(stat, workload, engine):
    result = stat(engine, "--in still -e instructions:u", workload("untouched"))
    assert result.events["instructions:u"].per_span.p50 <= 5


def test_without_perf_events_there_are_still_spans_and_time(machine, workload):
    barred = workload("unruly", "bars_perf")
    command = [*barred, public_copy(machine), "stat", "--json", "--in", "touch", "--"]
    run = machine.run(command, workload("unruly", "plain"), unprivileged=True).check()
    result = Result(parse_json(run.stderr))
    assert (result.engine, result.spans) == ("inline", 10)
    assert result.events["duration_time"].total > 0
    assert result.events["page-faults"].total is None and result.events["page-faults"].reason


@pytest.mark.parametrize(
    "flags, function, spans",
    [("-O2", "too_short", 10), ("-O2", "entered_from_outside", 10)],
)
def test_without_privilege_a_breakpoint_does_what_no_patch_can(
    machine, stat, workload, flags, function, spans
):
    program = workload("awkward", flags=flags)
    gate = stat(None, f"--in {function} -e page-faults", program, unprivileged=True)
    assert gate.run.stdout == machine.run(program).stdout
    assert (gate.engine, gate.spans, gate.unclosed) == ("inline", spans, 0)
    assert gate.events["duration_time"].per_span.max < 10**9
    assert gate.events["page-faults"].per_span.min == 0
