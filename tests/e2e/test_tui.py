"""`gateprof tui` on a pseudo-terminal, driven by keys and read as a user reads it."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from harness.machine import AS_NOBODY, wait_until
from harness.program import parse_json, public_copy
from harness.terminal import LEAVES_SCREEN, GuestTerminal, Terminal

PARANOID = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
pytestmark = pytest.mark.needs("root")


@pytest.fixture
def tui(gateprof, machine, tmp_path):
    opened = []

    def start(*parts, **options):
        if machine.name == "host":
            opened.append(Terminal(gateprof.path, "tui", *parts, cwd=tmp_path, **options))
        else:
            opened.append(GuestTerminal(machine, gateprof.path, "tui", *parts, **options))
        return opened[-1]

    yield start
    (tmp_path / "stop").touch()
    for each in opened:
        each.close()


def find(screen, name):
    screen.press("/", name).see(f"matching '{name}'")
    screen.see_selected(rf" {name} ")
    return screen.press("Enter")


def open_function(screen, name):
    find(screen, name).press("Enter").see(rf"Self Calls  {name} ")


def go_to(screen, text):
    screen.press("/", text, "Enter").see_selected(re.escape(text))


def see_faults(screen, count):
    """p50, p90 and p99 all have it."""
    screen.see(rf"page-faults +\S+ +\S+ +({count} +)?{count} +{count} +{count} ")


def quit_and_run_the_command_line(screen, gateprof, tmp_path):
    (tmp_path / "stop").touch()
    screen.see("exited 0")
    assert screen.press("q").wait() == 0
    line = shlex.split(screen.printed.splitlines()[-1])
    assert line[:2] == ["gateprof", "stat"]
    gateprof("stat --json -o again.json", line[2:]).check()
    return parse_json((tmp_path / "again.json").read_text()).gates[0]


def test_a_gate_with_a_key(tui, workload):
    flags = "--on enqueue --off job_done --key arg0 --off-key arg1 --work run_job -e page-faults"
    screen = tui(flags, "--", workload("jobs"))
    screen.see("exited 0")
    screen.see(r"enqueue \.\. job_done +70 ")
    assert screen.press("q").wait() == 0
    assert "--key arg0 --off-key arg1 --work run_job" in screen.printed.splitlines()[-1]


def test_two_source_lines(tui, workload, gateprof, tmp_path):
    screen = tui("--", workload("watched"))
    open_function(screen, "stages")
    go_to(screen, "NO CODE")
    screen.press("[").see(r"NO CODE.*\n.*cannot be probed: the compiler made no code")
    go_to(screen, "FIRST")
    screen.press("[").see_selected("^.on ")
    go_to(screen, "LAST")
    screen.press("]").see_selected("^.off")
    see_faults(screen, 42)
    gate = quit_and_run_the_command_line(screen, gateprof, tmp_path)
    assert (gate.spans, gate.events["page-faults"].per_span.p50) == (20, 42)


def test_two_instructions(tui, workload, gateprof, tmp_path):
    screen = tui("--", workload("watched"))
    open_function(screen, "stages")
    screen.press("vv").see("  assembly")
    go_to(screen, "seventeen")
    screen.press("[j]")
    see_faults(screen, 17)
    gate = quit_and_run_the_command_line(screen, gateprof, tmp_path)
    assert (gate.spans, gate.events["page-faults"].per_span.p50) == (20, 17)


@pytest.mark.needs("kprobes", "x86_64")
def test_a_kernel_function(tui, workload, machine, gateprof):
    screen = tui("-F 19 --", workload("watched", pause_us=50000))
    screen.see("running")
    open_function(screen, "read_zero")
    screen.see(r"read_zero  kernel")
    screen.press("g")
    see_faults(screen, 9)
    screen.press("qq").wait()
    line = shlex.split(screen.printed.splitlines()[-1])
    machine.run("touch stop", cwd=gateprof.cwd).check()
    gate = parse_json(gateprof("stat --json", line[2:]).check().stderr).gates[0]
    assert (gate.spans, gate.events["page-faults"].per_span.p50) == (20, 9)


def probes_in(pid):
    """The bytes of a process's code that differ from its files."""
    changed = 0
    with open(f"/proc/{pid}/mem", "rb") as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights, offset, _, _, *path = line.split()
            if "x" in rights and path and path[0].startswith("/"):
                start, end = (int(number, 16) for number in span.split("-"))
                on_disk = Path(path[0]).read_bytes()[int(offset, 16) :][: end - start]
                loaded = os.pread(memory.fileno(), len(on_disk), start)
                changed += loaded != on_disk and sum(a != b for a, b in zip(loaded, on_disk))
    return changed


def assert_right_sum(output):
    turns, total = map(int, re.search(r"(\d+) turns, sum (\d+)", output).groups())
    expected = 0
    for turn in range(turns):
        expected = (expected * 31 + turn) % 2**64
    assert total == expected


@pytest.mark.engines("kernel", "inline")
def test_twenty_rounds_harm_nothing_and_leave_nothing(tui, workload, machine, engine, tmp_path):
    target = machine.start(workload("watched", status=7, private=True), cwd=tmp_path)
    screen = tui(f"--engine {engine} -p", target.wait_for("ready").pid)
    find(screen, "mix")
    descriptors = []
    for _ in range(20):
        screen.press("g").see(r"Gate mix  [1-9][\d,]* span")
        assert probes_in(target.pid)
        screen.press("g").see("Removed")
        screen.see("running")
        # The agent goes on watching libc and the loader.
        assert engine == "inline" or not probes_in(target.pid)
        descriptors.append(len(os.listdir(f"/proc/{screen.pid}/fd")))
    assert min(descriptors[10:]) <= max(descriptors[:10])
    screen.press("g").see(r"Gate mix  [1-9]")
    assert screen.press("q").wait() == 0
    assert not probes_in(target.pid)
    (tmp_path / "stop").touch()
    assert_right_sum(target.wait().check(7).stdout)


@pytest.mark.engines("kernel", "inline")
def test_a_gate_keeps_its_count_while_others_come_and_go(tui, workload, tmp_path, engine):
    screen = tui(f"--engine {engine} --in mix --", workload("watched"))
    screen.see(r"Gate mix  [1-9]")
    for _ in range(3):
        screen.press("a", "stages", "Enter").see(r"Gate 2/2 stages  [1-9]")
        screen.press("d").see("Removed stages")
    (tmp_path / "stop").touch()
    screen.see("exited 0")
    screen.press("5").see(r"\d+ turns")
    turns = int(re.search(r"(\d+) turns", screen.text)[1])
    assert screen.press("q").wait() == 0
    assert re.search(rf"mix .* {turns:,} spans?", screen.printed)


def test_narrowing_drills_down(tui, workload):
    screen = tui("--", workload("watched", busy=1, pause_us=0))
    screen.see(" elsewhere ")
    find(screen, "outer").press("z").see("inside outer")
    screen.until(lambda: "sibling" in screen.text and "elsewhere" not in screen.text, "outer alone")
    find(screen, "inner").press("z").see("inside outer > inner")
    screen.until(lambda: "innermost" in screen.text and "sibling" not in screen.text, "inner alone")
    screen.press("ZZ").see(" elsewhere ")


def test_calls_are_followed_and_come_back_from(tui, workload):
    screen = tui("--", workload("watched", busy=1, pause_us=0))
    screen.see(" innermost ")
    find(screen, "inner").press("2").see(r"caller.* outer .*\n.* inner .*\n.*callee.* innermost ")
    screen.press("Enter").see("Self Calls  inner ")
    screen.see_selected(r"\d%.*innermost\(\);")
    screen.press("Enter").see_selected(r"\d%.*HOT.*inlined spin")
    screen.press("v").see(r"╭─*▸(.*\n)+.*╰─")
    screen.press("Esc").see("Self Calls  inner ")
    screen.see_selected("innermost")


def test_nesting_excluding_conditions_and_events(tui, workload):
    """The screen is tall, since marks and notes, which come by chance, displace the histogram."""
    screen = tui("--engine kernel --", workload("watched"), rows=40)
    open_function(screen, "stages")
    screen.press("g")
    see_faults(screen, 67)
    go_to(screen, "seventeen")
    screen.press("x").see_selected("^.not")
    see_faults(screen, 50)
    go_to(screen, "FIRST")
    screen.press(">").see("stages > fault  [1-9]")
    screen.press("i", "arg0 ==", "Enter").see("▲ .*--if")
    screen.press("i", "arg0 == 40", "Enter")
    see_faults(screen, 40)
    screen.press("e", "sys_enter_munmap").see_selected("syscalls:sys_enter_munmap")
    screen.press("Enter").see("Counting.*sys_enter_munmap")
    screen.press("Esc").see_no("Counting")
    screen.press("4").see(r"syscalls:sys_e\S+ +\S+ +\S+ +1 +1 +1 ")
    screen.see(r"by context: +task \d")
    screen.see("Spans by duration_time")


def test_running_again_and_saving(tui, workload, gateprof, stat, tmp_path):
    (tmp_path / "stop").touch()
    command = workload("watched", rounds=100, busy=1, status=3)
    screen = tui("--", command)
    screen.see("exited 3")
    find(screen, "stages").press("g").see("press r")
    screen.press("r").see("100 spans")
    screen.see("exited 3")
    samples = screen.see(r"([\d,]+) samples")[1]
    screen.press("s", "Enter").see("Saved the gates")
    screen.press("s", "Enter").see("It exists")
    screen.press("Esc").see_no("It exists")
    screen.press("w", "Enter").see("Saved the recording")
    assert screen.press("q").wait() == 3
    assert stat(None, "--gates gates.txt", command, status=3).events["page-faults"].total == 6700
    report = parse_json(gateprof("report --json").check().stdout)
    assert report.samples == int(samples.replace(",", ""))

    screen = tui("-i perf.data")
    screen.see(f"recorded  {samples} samples")
    open_function(screen, "innermost")
    screen.see_selected("HOT")
    screen.press("4").see(r"100 +stages *\n.*\n 100 spans were recorded")


def test_every_gate_has_its_own_row_and_numbers(tui, workload, tmp_path):
    (tmp_path / "stop").touch()
    gates = "--in fault --if 'arg0 == 40' --in fault --if 'arg0 < 4' --in 'watched:s[et]*'"
    switch = "-e page-faults/name=part/,mix/on=part/,mix%return/off=part/"
    screen = tui(gates, switch, "--", workload("watched"), rows=40, columns=100)
    screen.see("exited 0")
    screen.press("4")
    for spans, name in (20, "fault"), (41, "fault#2"), (20, "stages"), (21, "seventeen"):
        screen.see(rf"^. +{spans} .*s  {name} ")
    screen.see("^. +20 .*s  part ")


def test_a_file_on_stdin_is_read_again(tui, tmp_path):
    (tmp_path / "in put").write_text("once\n")
    screen = tui("-- cat", stdin=tmp_path / "in put")
    screen.see("exited 0")
    screen.press("r5").see(r"once *\n once")
    screen.press("q").wait()
    assert screen.printed.endswith(f"-- cat < '{tmp_path}/in put'\n")


def test_the_command_line_comes_after_a_command_s_last_output(tui):
    screen = tui("-- yes")
    screen.see("^ y")
    screen.press("qq").wait()
    assert screen.update(0.2).printed.splitlines()[-1] == "gateprof stat -- yes"


def test_a_command_can_be_typed_to(tui):
    screen = tui("-- tr a-z A-Z")
    screen.see("running")
    screen.press("5", "Enter", "hello", "Enter").see("HELLO")
    screen.press("Esc").see_no("Input:")
    screen.press("D").see("exited 0")


def test_escape_sequences_are_shown_as_text(tui, workload, tmp_path):
    program = tmp_path / "hostile"
    rename = "--redefine-sym=stages=evil\033[2J\033]0;owned\a"
    subprocess.run(["objcopy", "-g", rename, workload.build("watched"), program], check=True)
    screen = tui("--by thread --", program, "hostile=1", columns=120)
    screen.see(r"plain red *\n 100% *\n ready")
    screen.press("/evil").see_selected(re.escape(r"evil\x1b[2J\x1b]0;owned\x07"))
    screen.press("Enter", "Enter").see(r"No source: .*no debug information")
    screen.press("1")
    find(screen, "mix").press("g4").see(re.escape(r"t\x1b[2J\x1b]0;x\x07"))
    screen.press("qq").wait()
    assert b"\033]" not in screen.raw and not screen.screen.title


def test_a_long_name_keeps_its_end(tui, workload, tmp_path):
    method = "_ZN4shop4CartIiSt6vectorIiSaIiEEE8checkoutEv"
    renames = f"--redefine-sym=stages={method}", f"--redefine-sym=mix={'package/' * 9}Total"
    subprocess.run(["objcopy", "-g", *renames, workload.build("watched"), tmp_path / "app"])
    (tmp_path / "stop").touch()
    screen = tui("-- ./app")
    screen.press("/checkout").see_selected("shop::Cart<…>::checkout ")
    screen.press("\x15package/").see_selected(r"…\S+/Total ")


def test_each_overload_can_be_opened(tui, workload):
    screen = tui("--", workload("overloads"))
    screen.see("exited 0")
    screen.press("/overloads twin", "Enter").see("3 matching")
    opened = set()
    for _ in range(2):
        screen.press("j").update(0.2).press("Enter").see(r"\d% of the samples are in other code")
        opened.add(screen.see("OF (INT|LONG)")[1])
        screen.press("Esc").see("3 matching")
    assert len(opened) == 2


def test_without_a_terminal(gateprof):
    assert re.search("needs a terminal(.|\n)*report", gateprof("tui -- true").check(125).stderr)


@pytest.mark.parametrize(
    "arguments, status, cause",
    [
        ("--in mian -- true", 125, "no function 'mian'"),
        ("-- /no/such/program", 127, "/no/such/program"),
        ("-i /etc/passwd", 125, "passwd"),
        ("", 125, "nothing to look at"),
    ],
)
def test_a_bad_start_is_told_on_the_command_line(tui, arguments, status, cause):
    screen = tui(arguments)
    assert screen.wait() == status
    assert cause in screen.printed
    assert screen.modes == screen.first_modes


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGSEGV", "SIGKILL", "detach"])
def test_every_way_out_restores_the_terminal_and_spares_the_command(
    tui, workload, tmp_path, ending
):
    screen = tui("--in mix --", workload("watched"))
    screen.see(r"Gate mix  [1-9]")
    assert screen.modes != screen.first_modes
    if ending == "detach":
        screen.press("qd")
    else:
        os.kill(screen.pid, getattr(signal, ending))
    assert screen.wait() == (0 if ending == "detach" else 128 + getattr(signal, ending))
    wait_until(lambda: LEAVES_SCREEN in screen.update().raw, "the screen to be given back")
    wait_until(lambda: screen.modes == screen.first_modes, "the terminal's modes")
    (tmp_path / "stop").touch()
    wait_until(lambda: "turns" in screen.update().printed, "the command's last words")
    assert_right_sum(screen.printed)


@pytest.mark.needs("x86_64")
@pytest.mark.skipif(PARANOID > 2, reason="needs perf_event_paranoid 2 or less")
def test_without_root_gates_change_while_it_runs(workload, machine, tmp_path):
    program = [*AS_NOBODY, public_copy(machine), "tui", "--", *workload("watched")]
    with contextlib.closing(Terminal(program, cwd=tmp_path)) as screen:
        screen.see("running")
        find(screen, "stages").press("g")
        see_faults(screen, 67)


def test_ascii_without_colour(tui, workload):
    plain = {"LC_ALL": "C", "NO_COLOR": "1"}
    screen = tui("--in stages --", workload("watched", busy=1), env=plain, rows=40)
    open_function(screen, "innermost")
    screen.press("v").see(r",-*>")
    screen.press("4").see("Spans by")
    screen.press("?").see("A gate is a switch")
    screen.press("\x03").wait()
    assert screen.raw.isascii()
    assert not re.search(rb"\x1b\[(\d+;)*[34][0-8](;\d+)*m", screen.raw)


def test_mouse_and_resizing(tui, workload):
    screen = tui("--", workload("watched", busy=1))
    screen.see(" innermost ")
    screen.press("/watched inner", "Enter").see("2 matching")
    screen.click("inner  ").see_selected("inner  ")
    screen.click("3 Listing").see("Self Calls  inner ")
    screen.click("g gate").see("Gate inner")
    for columns, rows in ((30, 5), (160, 50), (80, 24)):
        screen.resize(columns, rows)
        screen.see("too small" if rows < 24 else f"^─{{{columns}}}\n.*\n.*\\Z")
    screen.see(r"\? help  q quit")


@pytest.mark.alone
def test_the_whole_machine_and_the_manual(tui, workload, machine, tmp_path):
    machine.start(workload("watched", busy=1, private=True), cwd=tmp_path).wait_for("ready")
    screen = tui("-a -F 199 --call-graph fp", rows=90, columns=100)
    screen.see(r"\d samples")
    screen.press("/watched elsewhere").see_selected(r"\d%.* elsewhere ")
    screen.press("Enter", "g").see(r"Gate watched:elsewhere  [1-9]")
    screen.press("?").see("Quit at once")
    keys = re.findall(r"^ (\S+)(?: \S+)*  +[A-Z]", screen.text.partition("Looking")[2], re.M)
    manual = (Path(__file__).parents[2] / "docs" / "tui.md").read_text()
    assert len(keys) > 30 and not [key for key in keys if f"`{key}`" not in manual]


def see_stages_tree(screen):
    """stages() calls fault() four times and seventeen() once."""
    while screen.see("- stages|No span of")[0] != "- stages":  # The target was stalled.
        screen.press("r").see_no("No span of")
    screen.see(r" fault\b")
    screen.see(r" seventeen\b")
    spans, faults = (
        int(re.search(rf"^.? *~?([\d,]+) .* {name}\b", screen.text, re.M)[1].replace(",", ""))
        for name in ("- stages", "fault")
    )
    assert abs(faults - 4 * spans) <= 4  # The last span may have been cut short.
    screen.press("Enter").see_no(r" seventeen\b")
    screen.press("Right").see(r" seventeen\b")
    return spans


@pytest.mark.needs("x86_64")
def test_the_tree_under_a_gate(tui, workload, tmp_path):
    screen = tui("--in stages --", workload("watched"))
    see_faults(screen, 67)
    screen.press("u")
    assert see_stages_tree(screen) > 0
    screen.press("Esc")
    see_faults(screen, 67)
    (tmp_path / "stop").touch()
    screen.see("exited 0")
    screen.press("u").see("not running")
    screen.press("r")
    assert see_stages_tree(screen) == 20
    assert screen.press("qq").wait() == 0
