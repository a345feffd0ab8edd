"""What it costs a target to get the inline engine's agent: pauses, new threads, new processes."""

import os
import signal
import statistics
import subprocess
import time
from functools import partial
from pathlib import Path

import frame

PROGRAM = frame.workload.build(Path(__file__).with_suffix(".c"))
STAT = [frame.GATEPROF, "stat", "--engine", "inline", "--in", "work", "-o", os.devnull]
ROUNDS = 15


def show_pauses() -> None:
    pauses: dict[str, list[float]] = {"attaching": [], "leaving": []}
    with subprocess.Popen([PROGRAM, "pauses"], stdout=subprocess.PIPE, text=True) as target:

        def longest_ms() -> float:
            assert target.stdout
            return int(target.stdout.readline()) / 1e6

        tell = f"kill -USR1 {target.pid}"
        time.sleep(0.1)
        for _ in range(ROUNDS):
            target.send_signal(signal.SIGUSR1)
            longest_ms()
            timer = ["sh", "-c", f"{tell}; sleep 0.15; {tell}; sleep 0.005"]
            frame.run(STAT, f"-p {target.pid} --", timer)
            target.send_signal(signal.SIGUSR1)
            pauses["attaching"].append(longest_ms())
            longest_ms()
            pauses["leaving"].append(longest_ms())
        target.kill()
    print("The longest pause of a thread, in a target of 64")
    frame.show(pauses, "ms")
    for name, values in pauses.items():
        frame.goal(name, statistics.median(values), "ms", at_most=5)


def each_us(wrapper: list[object], what: str, count: int) -> float:
    return int(frame.run(wrapper, PROGRAM, f"{what} count={count}").stdout) / 1e3


def show_starts(title: str, what: str, count: int) -> None:
    wrappers: dict[str, list[object]] = {
        "bare": [],
        "default events": [*STAT, "--"],
        "time only": [*STAT, "-e", "duration_time", "--"],
    }
    print(title)
    figures = frame.interleave({n: partial(each_us, w, what, count) for n, w in wrappers.items()})
    frame.show(figures, "us")
    frame.ratio(figures, "default events", "bare", at_most=2)
    frame.ratio(figures, "time only", "bare", at_most=2)


show_pauses()
show_starts("A new thread with one span", "threads", 2000)
show_starts("A fork and an exec, with one span", "processes", 200)
frame.finish()
