"""The stat command around its engines: refusals, the command's surroundings, -r, -I, --control."""

import json
import os
import signal

import pytest


@pytest.fixture
def refusal(gateprof, workload, tmp_path):
    """What gateprof says as it refuses, having checked that the target never started."""

    def refuse(flags, **options):
        command = workload("puppet", "wait")
        run = gateprof("stat", flags, "--", command, timeout=60, **options).check(125)
        assert run.stdout == ""
        return run.stderr

    return refuse


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--in switch_onn", "did you mean switch_on"),
        ("--in a%return", "an instant"),
        ("--in 'a >'", "a point on each side"),
        ("--in 'a > a'", "under itself"),
        ("--on a", "has no --off"),
        ("--in a --name x --in b --name x", "two gates are named 'x'"),
        ("--in a --if 'arg0 = 3'", "write =="),
        ("--in a --if 'arg0 >'", "a value is missing"),
        ("--in a --if 'size > 3'", "no field or value 'size'"),
        ("--in a --if 'arg2 > 3'", "has 2 integer or pointer arguments"),
        ("--in switch_on --show ret", "no ret"),
        ("--on a --off b --if 'ret < 0'", "no return value"),
        ("--in a --show 'str(arg0)'", "points to no text"),
        ("--in a --slower-than 5", "has no unit"),
        ("--in a --every 0", "from 1 to"),
        ("--in a --scope procss", "did you mean process"),
        ("--in a --limit 5", "belongs to 'gateprof record'"),
        ("--in a --slower 5ms", "no option '--slower'"),
        ("--skip 3", "--skip needs a gate"),
        ("--in a -e page-faults/gate=b/", "no gate has that name"),
        ("-e page-faults/name=x,on=y/,minor-faults/name=y,on=x/", "cycle"),
        ("-e page-faults/name=x/,a/off=x/", "nothing switches it on"),
        ("--on watch:nowhere --off a", "no variable 'nowhere'"),
        ("--gates absent.txt", "No such file"),
        ("--gates /dev/zero", "at most 16 MiB"),
        ("-o absent/out", "absent/out"),
        ("--in a --spans absent/out", "absent/out"),
        ("-p 4194304", "no process 4194304"),
        ("-C 8000", "not online"),
        ("-D -1", "--control"),
        ("--metric 'x=nothing/2'", "nothing"),
    ],
)
def test_a_mistake_is_refused_before_the_start(refusal, flags, cause):
    assert cause in refusal(flags)


@pytest.mark.needs("root")
@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--in syscall:wirte", "write"),
        ("--in syscall:write --if 'cont > 1'", "did you mean count"),
        ("--in syscall:write --show arg3", "has 3 integer or pointer arguments"),
        ("--on tracepoint:sched:sched_swich --off a", "sched_switch"),
    ],
)
def test_a_mistake_about_the_kernel_is_refused(refusal, flags, cause):
    assert cause in refusal(flags)


@pytest.mark.needs("no-kprobes")
def test_a_kernel_point_needs_kprobes(refusal):
    assert "has no kprobes" in refusal("--in kernel:vfs_read")


@pytest.mark.needs("kprobes")
def test_a_misspelt_kernel_function_gets_the_nearest(refusal):
    assert "vfs_read" in refusal("--in kernel:vfs_raed")


def test_the_caret_is_under_the_mistake(refusal):
    _, words, caret, *_ = refusal("--in a --if 'arg0 > 1 && sise < 2'").splitlines()
    assert (words.index("sise"), caret.strip()) == (caret.index("^"), "^~~~")


@pytest.mark.parametrize(
    "text, mode, status", [(None, 0, 127), ("", 0o644, 126), ("#!/absent\n", 0o755, 127)]
)
def test_a_command_that_cannot_run_gives_a_shells_status(gateprof, tmp_path, text, mode, status):
    if text is not None:
        (tmp_path / "program").write_text(text)
        (tmp_path / "program").chmod(mode)
    assert "program" in gateprof("stat ./program").check(status).stderr


@pytest.mark.parametrize(
    "line, cause", [("#!/bin/sh\r\n", "carriage return"), ("#! /absent -x\n", "/absent does not")]
)
def test_a_bad_interpreter_is_named_whatever_the_engine(gateprof, engine, tmp_path, line, cause):
    (tmp_path / "program").write_bytes(line.encode())
    (tmp_path / "program").chmod(0o755)
    assert cause in gateprof("stat --in main ./program", engine=engine).check(127).stderr


def test_only_a_shells_text_is_searched_for_programs(gateprof, workload):
    text = f"{workload('faults')[0]} 1"
    gateprof("stat --dry-run --in touch --", ["env", "sh", "-ec", text]).check()
    gateprof("stat --dry-run --in touch --", ["grep", "-c", text]).check(125)


def test_a_signal_gives_128_and_its_number(stat):
    assert stat(None, "", ["sh", "-c", "kill -9 $$"], status=137).exit_status == 137


def test_the_command_finds_its_surroundings_as_they_were(gateprof, machine, engine):
    wrapper = "prlimit --nofile=512:1024 env --ignore-signal=INT,CHLD --block-signal=USR1"
    for look in (
        "grep -E ^(SigBlk|SigIgn|Cpus_allowed|Umask) /proc/self/status",
        "grep files /proc/self/limits",
        "ls /proc/self/fd",
    ):
        flags = f"stat -o /dev/null --in malloc --engine {engine.removesuffix('-user')} --"
        gated = machine.run(wrapper, gateprof.path, flags, look).check()
        assert gated.stdout == machine.run(wrapper, look).check().stdout


def test_options_are_read_as_perf_reads_them(gateprof):
    run = gateprof("stat -ijepage-faults --event=task-clock -r1 echo -e x --json").check()
    assert run.stdout == "x --json\n"
    assert {"page-faults", "task-clock"} < set(json.loads(run.stderr)["whole"]["events"])


def test_a_dry_run_names_the_sites_and_runs_nothing(gateprof, workload):
    run = gateprof("stat --dry-run --json --in 'a > b' --", workload("puppet", "wait")).check()
    gates = {gate["name"]: gate for gate in json.loads(run.stdout + run.stderr)["gates"]}
    assert gates["a"]["guard"]
    assert {site["role"] for site in gates["a > b"]["sites"]} == {"enter", "return"}


def test_repeated_runs_are_averaged(stat, workload, engine):
    result = stat(engine, "-r 3 --in a -e page-faults", workload("puppet", "a:0", "faults:40"))
    assert [run.gates[0].events["page-faults"].total for run in result.runs] == [40] * 3
    assert (result.spans, result.events["page-faults"].total) == (1, 40)


def test_intervals_add_up_to_the_run(gateprof, workload, engine):
    command = workload("puppet", *"a:0 faults:5 ret:0 sleep:50".split() * 8)
    run = gateprof("stat --json -I 60 --in a -e page-faults --", command, engine=engine).check()
    documents = [json.loads(line) for line in run.stderr.splitlines()]
    times = [document["time"] for document in documents]
    assert len(times) > 1 and times == sorted(times)
    assert sum(d["gates"][0]["events"]["page-faults"]["total"] for d in documents) == 40


def test_a_delay_leaves_the_start_out(stat, workload, engine):
    command = workload("puppet", "a:0", "ret:0")
    assert stat(engine, "-D 60s --in a", command).spans == 0


def test_control_switches_counting_on_and_off(stat, workload, engine, tmp_path):
    for name in ("ctl", "ack"):
        os.mkfifo(tmp_path / name)
        (tmp_path / name).chmod(0o666)
    script = "".join(f"a:0 faults:{n} ret:0 wait " for n in (1, 10, 100))
    command = ["sh", "-c", 'echo $$ > pid; exec "$@"', "-", *workload("puppet", *script.split())]
    running = stat.start(engine, "-D -1 --control fifo:ctl,ack --in a -e page-faults", command)
    with open(tmp_path / "ctl", "r+b", 0) as control, open(tmp_path / "ack", "r+b", 0) as ack:
        for step, word in enumerate((b"enable", b"disable", b"ping"), 1):
            running.process.wait_for("ready\n" * step)
            control.write(word + b"\n")
            assert ack.read(64) == b"ack\n\0"
            control.write(b"frobnicate\n")
            assert ack.read(64).startswith(b"error:")
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGUSR1)
    gate = running.result()
    assert (gate.spans, gate.events["page-faults"].total) == (1, 10)


def test_ctrl_c_reaches_the_command_and_prints_the_result(stat, workload, engine):
    running = stat.start(engine, "--in a", workload("puppet", "a:0", "ret:0", "a:0", "wait"))
    running.process.wait_for("ready")
    os.killpg(running.process.pid, signal.SIGINT)
    gate = running.result(status=130)
    assert (gate.spans, gate.unclosed) == (1, 1)
