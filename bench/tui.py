"""The terminal interface on a binary of 60,000 functions: its start, its keys, and its own CPU."""

import contextlib
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import frame
from harness.terminal import Terminal

FUNCTIONS = 60_000
WATCH_S = 5
MAIN = """
static volatile unsigned long sink;
__attribute__((noipa)) void batch(void) { for (int i = 0; i < 1000000; i++) sink += i; }
int main(void) { for (;;) batch(); }
"""
FUNCTION = ".globl {0}\n.type {0}, %function\n{0}: nop\nret\n.size {0}, .-{0}\n"
# Through every view, a search as it is typed, and a gate while it is being attached.
KEYS = [*"/function_5999", "Esc", "t", "Enter", *"gvvv", "2", "4", "5", "?", "?", "1", "t"]


def build(folder: Path) -> Path:
    names = (f"function_{number}" for number in range(FUNCTIONS))
    (folder / "many.s").write_text(".text\n" + "".join(map(FUNCTION.format, names)))
    (folder / "main.c").write_text(MAIN)
    sources = [folder / "main.c", folder / "many.s"]
    frame.run("gcc -O2 -g -Wa,--noexecstack -o", folder / "many", sources)
    return folder / "many"


def first_screen_s(command: list[Any], text: bytes) -> float:
    start = time.perf_counter()
    terminal = Terminal(command)
    while text not in terminal.raw:
        assert terminal.poll() is None, terminal.raw
        terminal.raw += terminal.read(1)
    elapsed = time.perf_counter() - start
    terminal.close()
    return elapsed


def answer_ms(tui: Any, key: str) -> float:
    """Until the terminal has been quiet for 10 ms, so that the whole answer is in."""
    tui.update(0.03)
    start = time.perf_counter()
    data = tui.press(key).read(5)
    last = time.perf_counter()
    while more := tui.read(0.01 if last - start < 0.2 else 0):
        data, last = data + more, time.perf_counter()
    tui.stream.feed(data)
    return (last - start) * 1000


def used_ns(pid: int) -> int:
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks)


def watch(label: str, command: list[Any], text: str, target: int, at_most: float | None) -> None:
    """The work follows the samples, so the figure means most when the target has a whole CPU."""
    with contextlib.closing(Terminal(command)) as terminal:
        terminal.see(text)
        time.sleep(2)
        before, start = (used_ns(terminal.pid), used_ns(target)), time.perf_counter()
        while time.perf_counter() - start < WATCH_S:
            terminal.read(0.5)
        percent_ns = (time.perf_counter() - start) * 1e7
        own, its = used_ns(terminal.pid) - before[0], used_ns(target) - before[1]
    label = f"{label} a target at {its / percent_ns:.0f}%"
    frame.goal(label, own / percent_ns, "% of a CPU", at_most=at_most)


def main() -> None:
    frame.require("gcc", "perf", root=True)
    folder = Path(tempfile.mkdtemp())
    target = Terminal(build(folder))
    perf_top = ["perf", "top", "-g", "-F", "701", "-p", target.pid]
    attached = [frame.GATEPROF, "tui", "-p", target.pid]
    try:
        starts = frame.interleave(
            {
                "first screen": lambda: first_screen_s(attached, b"Functions"),
                "first profile": lambda: first_screen_s(attached, b"batch"),
                "perf top, first profile": lambda: first_screen_s(perf_top, b"batch"),
            },
            rounds=3,
        )
        frame.show(starts, "s")
        frame.goal("first screen, slowest", max(starts["first screen"]), "s", at_most=0.5)
        frame.ratio(starts, "first profile", "perf top, first profile")

        terminal = Terminal(attached)
        terminal.see("batch")
        answers = [answer_ms(terminal, key) for key in KEYS * 2]
        terminal.close()
        frame.goal("a key, median", statistics.median(answers), "ms")
        frame.goal("a key, slowest", max(answers), "ms", at_most=50)

        watch("watching", attached, "batch", target.pid, at_most=3)
        watch("with a gate, watching", [*attached, "--in", "batch"], "spans", target.pid, at_most=3)
        watch("perf top, watching", perf_top, "batch", target.pid, at_most=None)
    finally:
        target.close()
        shutil.rmtree(folder)
    frame.finish()


if __name__ == "__main__":
    main()
