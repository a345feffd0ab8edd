"""`why` names the cause that was planted, and invents none."""

import datetime
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness.machine import wait_until
from harness.program import parse_json
from harness.servers import Postgres, Redis
from harness.terminal import Terminal


@pytest.fixture
def why(gateprof, tmp_path):
    def run(*words, **options):
        gateprof("why --json -o why.json", *words, **options).check()
        answer = parse_json((tmp_path / "why.json").read_text())
        assert sum(c.share for c in answer.causes) + answer.unexplained == pytest.approx(1)
        assert all(c.interval_ns[0] <= c.extra_ns <= c.interval_ns[1] for c in answer.causes)
        return answer

    return run


def own_causes(answer):
    """On a busy machine the largest cause is, truly, the other programs."""
    return [cause for cause in answer.causes if cause.state not in ("preempted", "interrupted")]


def planted(workload, *causes, **more):
    return workload("planted", *causes, **({"calls": 600, "every": 25, "us": 8000} | more))


@pytest.mark.parametrize(
    "cause, state, function, only_in_slow",
    [
        ("deep", "running", "rehash", True),
        ("pointer", "running", "compress", True),
        ("spread", "running", "rebuild", True),
        ("loop", "running", "scan", False),
        ("faults", "faulting", "faults", True),
        ("sleep", "blocked", "doze", True),
    ],
)
@pytest.mark.engines("inline", "inline-user")
def test_a_cause_in_the_call_is_named(why, workload, engine, cause, state, function, only_in_slow):
    answer = why("--in handle --", planted(workload, cause), engine=engine)
    first = own_causes(answer)[0]
    assert (answer.gate, answer.spans) == ("handle", 600)
    assert (first.state, first.only_in_slow, first.stack[-1]) == (state, only_in_slow, "handle")
    assert function in first.stack[:2] and first.line > 0


@pytest.mark.needs("root", "tool:ld.lld")
def test_a_lock_is_named_where_segments_share_a_page_of_the_file(why, workload):
    causes = own_causes(why("--in handle --", planted(workload, "mutex", flags="-fuse-ld=lld")))
    assert causes[0].what == "table_lock"


@pytest.mark.needs("root")
@pytest.mark.parametrize(
    "cause, what, function",
    [
        ("mutex", "table_lock", "update"),
        ("condition", "answered", "await_answer"),
        ("pipe", "a pipe", "fetch"),
        ("socket", "a socket (the network)", "fetch"),
    ],
)
@pytest.mark.engines("inline", "kernel")
def test_a_wait_is_followed_to_its_waker(why, workload, engine, cause, what, function):
    first = own_causes(why("--in handle --", planted(workload, cause), engine=engine))[0]
    assert (first.state, first.what, first.waited_for.comm) == ("blocked", what, "helper")
    assert function in first.stack
    assert "compact" in first.waited_for.stack or first.waited_for.state == "preempted"


@pytest.mark.needs("root")
@pytest.mark.parametrize("flags", ["-O2", "-O0"])
def test_a_chain_of_waits_is_followed(why, workload, flags):
    first = own_causes(why("--in handle --", planted(workload, "chain", flags=flags)))[0]
    assert first.stack[-2:] == ["update", "handle"]
    assert first.waited_for.stack[-3:] == ["ask_store", "hold_and_ask", "helper"]
    assert (first.waited_for.what, first.waited_for.waited_for.comm) == ("a pipe", "store")


@pytest.mark.needs("root", Redis.NEED)
def test_a_waker_on_loopback_is_named_after_much_traffic_with_another_program(
    why, workload, machine, tmp_path
):
    with Redis(machine, tmp_path) as redis:
        answer = why("--in handle --", planted(workload, "socket", redis=redis.port))
    first = own_causes(answer)[0]
    assert "fetch" in first.stack and first.waited_for.comm == "helper"


@pytest.mark.engines("inline", "inline-user")
def test_cpu_time_is_sampled_once_however_often_the_target_sleeps(record, workload, engine):
    recording = record(engine, "--waits --in main", workload("sleepy"))
    pair_ns, late_tid, late_ns = map(int, recording.run.stdout.split())
    samples = [each for each in recording.samples() if each.event.startswith("cpu-clock")]
    assert len({each.pid for each in samples}) == 1
    assert 0.4 < sum(each.period for each in samples if each.tid != late_tid) / pair_ns < 1.6
    assert 0.4 < sum(each.period for each in samples if each.tid == late_tid) / late_ns < 1.6


def test_an_ordinary_user_learns_who_held_a_mutex(why, workload):
    answer = why("--in handle --", planted(workload, "chain"), unprivileged=True)
    first = own_causes(answer)[0]
    assert (first.what, first.waited_for.comm) == ("table_lock", "helper")
    assert "ask_store" in first.waited_for.stack
    assert sum("root would add" in note for note in answer.notes) == 1


def test_two_causes_are_told_apart(why, workload):
    causes = own_causes(why("--in handle --", planted(workload, "deep", "pointer", every=8)))
    assert "rehash" in causes[0].stack and "compress" in causes[1].stack


def test_no_code_is_blamed_where_none_is_slow(why, workload):
    answer = why("--in handle --", planted(workload, "none", calls=3000))
    assert not [cause for cause in answer.causes if cause.stack]


def test_too_few_slow_spans_are_not_explained(why, workload):
    command = planted(workload, "sleep", calls=20, every=10, us=600000)
    answer = why("--in handle --slower-than 500ms --", command)
    assert (answer.verdict, answer.causes, answer.slow.spans) == ("too few", [], 2)
    assert sorted(span.span for span in answer.slowest[:2]) == [10, 20]


def test_what_the_slow_spans_have_in_common(why, workload):
    command = planted(workload, "sleep", calls=200, every=10, us=100000)
    answer = why("--in handle --show arg0 --slower-than 90ms --", command)
    assert [(c.kind, c.text, c.typical) for c in answer.common] == [("value", "arg0 = 0x7", 0)]


def test_with_no_gate_it_says_where_the_wall_time_went(why, gateprof, workload):
    answer = why("--", planted(workload, "sleep", calls=20, every=10, us=500000))
    first = answer.causes[0]
    assert (answer.gate, first.state, first.what) == (None, "blocked", "a timer")
    assert first.stack[-3:] == ["doze", "handle", "main"]
    assert 0.98e9 < first.extra_ns < answer.wall_ns
    assert "doze" in gateprof(shlex.split(answer.next)[1:]).check().stderr


@pytest.mark.needs("x86_64")
def test_a_stripped_function_goes_by_an_address_that_can_be_gated(why, gateprof, workload):
    program, *arguments = planted(workload, "deep", calls=300, private=True)
    symbols = subprocess.check_output(["nm", "--defined-only", program], text=True)
    points = {
        name: f"planted:{int(address, 16):#x}"
        for address, _, name in map(str.split, symbols.splitlines())
    }
    subprocess.run(["strip", program], check=True)
    answer = why(f"--in {points['handle']} --", [program, *arguments])
    stack = own_causes(answer)[0].stack
    assert (stack[0], stack[-1]) == (points["rehash"], points["handle"])
    assert f"{points['handle']} > {points['rehash']}" in answer.next
    assert " 12 spans" in gateprof(shlex.split(answer.next)[1:]).check().stderr


def test_the_next_gate_is_not_a_function_that_a_running_process_never_leaves(
    why, machine, workload
):
    target = machine.start(planted(workload, "sleep", wait=1)).wait_for("ready")
    answer = why(f"-p {target.pid} -- sleep 0.3")
    assert own_causes(answer)[0].stack[-1] == "main" and "--in main" not in answer.next


def test_spans_that_overlap_are_noted(why, workload):
    answer = why("--on switch_on --off switch_off --", workload("puppet", "on", "on", "off"))
    assert any("(1 overlapped)" in note for note in answer.notes)


@pytest.mark.needs("root")
def test_attached(why, gateprof, machine, workload):
    target = machine.start(planted(workload, "mutex", calls=10**9, wait=1))
    target.wait_for("ready").kill(signal.SIGUSR1)
    first = own_causes(why(f"--in handle --calls 500 -p {target.pid}"))[0]
    assert (first.what, first.waited_for.comm) == ("table_lock", "helper")


@pytest.mark.needs("root")
def test_waits_from_before_any_was_looked_at_have_their_place(why, gateprof, machine, workload):
    command = planted(workload, "sleep", calls=10**9, every=20, us=20000, wait=1)
    target = machine.start(command).wait_for("ready")
    timer = ["sh", "-c", "echo attached $$; exec sleep 600"]
    recorder = gateprof.start(f"record --waits --in handle -p {target.pid} --", timer)
    recorder.wait_for("attached").kill(signal.SIGSTOP)
    target.kill(signal.SIGUSR1)
    time.sleep(0.7)
    recorder.kill(signal.SIGCONT)
    time.sleep(1)
    machine.run(["sh", "-c", f"kill {recorder.stdout.split()[1]}"]).check()
    recorder.wait()
    blocked = [cause for cause in why("-i perf.data").causes if cause.state == "blocked"]
    assert "doze" in blocked[0].stack
    assert sum(cause.share for cause in blocked if not cause.stack) < blocked[0].share / 4


@pytest.mark.parametrize("flags", ["--waits", "-g --off-cpu", "-g --slower-than 4ms"])
def test_a_recording(why, gateprof, workload, flags):
    gateprof("record --in handle", flags, "--", planted(workload, "deep")).check()
    assert "rehash" in own_causes(why("-i perf.data"))[0].stack
    assert "next: gateprof stat --in " in gateprof("why -i perf.data").check().stdout


def test_the_page_names_its_target_and_date_and_keeps_text_as_text(gateprof, workload, tmp_path):
    command = planted(workload, "deep", "<b>")
    gateprof("why --in handle -o 'a page.HTML' --", command).check()
    page = (tmp_path / "a page.HTML").read_text()
    assert re.search(r"<h1>Why handle is slow in \S*planted deep ", page) and "<b>" not in page
    assert str(datetime.datetime.now(datetime.timezone.utc).year) in page
    slow, typical = page.split("A slow span")[1].split("A typical span")
    assert ">rehash</span>" in slow and ">rehash</span>" not in typical


@pytest.mark.needs("root")
def test_the_tui_gives_the_answer_on_one_key(gateprof, workload, tmp_path):
    command = planted(workload, "sleep", calls=10**9, us=50000)
    screen = Terminal(gateprof.path, "tui --in handle --", command, cwd=tmp_path)
    try:
        screen.see(r"[1-9][\d,]* spans")
        screen.press("W").see("doze > usleep")
        screen.see("slowest +duration")
        children = Path(f"/proc/{screen.pid}/task").glob("*/children")
        started = [pid for path in children for pid in path.read_text().split()]
    finally:
        screen.press("\x03").close()
    # Ctrl-C came three times. The later ones did not keep the first from ending the command.
    assert started
    for pid in started:
        wait_until(lambda: not Path(f"/proc/{pid}/cwd").exists(), f"process {pid} to end")


@pytest.mark.needs("root", Redis.NEED)
def test_redis_with_a_rare_keys(gateprof, machine, tmp_path):
    with Redis(machine, tmp_path) as redis:
        redis.client("redis-benchmark", "-q -t set -n 200000 -r 10000000 -P 100")
        port = f"-h 127.0.0.1 -p {redis.port}"
        load = f"""for i in $(seq 12); do
            redis-benchmark {port} -q -t get -n 500 -c 2; redis-cli {port} keys none; done"""
        gateprof(f"why --json -o why.json --in call -p {redis.pid} -- sh -c", [load]).check()
    assert "keysCommand" in own_causes(parse_json((tmp_path / "why.json").read_text()))[0].stack


@pytest.mark.needs("root", Postgres.NEED)
def test_postgres_names_the_backend_that_holds_a_row_lock(why, machine, tmp_path):
    with Postgres(machine, tmp_path) as server:
        (tmp_path / "hold.sql").write_text(
            "select pg_backend_pid();\n"
            + "begin; update pgbench_branches set bbalance = 0; select pg_sleep(0.2); commit;\n"
            "select pg_sleep(0.1);\n" * 8
        )
        holder = shlex.join(map(str, server.client_command("psql", "-XAtq -f hold.sql -o holder")))
        load = shlex.join(map(str, server.client_command("pgbench", "-n -c 2 -T 3")))
        flags = f"--in PortalRun --slower-than 100ms -p {server.pid}"
        causes = own_causes(why(flags, "-- sh -c", [f"{holder} & {load}; wait"]))
    # The holder's own statements are slow too.
    first = next(cause for cause in causes if "pg_sleep" not in cause.stack)
    assert first.waited_for.pid == int((tmp_path / "holder").read_text().split()[0])
    assert "pg_sleep" in first.waited_for.stack
