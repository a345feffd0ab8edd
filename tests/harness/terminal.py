"""A program on a pseudo-terminal, whose screen is read through pyte."""

import contextlib
import fcntl
import os
import re
import select
import shlex
import signal
import struct
import subprocess
import termios
import time

import pyte

from .machine import words

KEYS = {
    "Enter": "\r",
    "Esc": "\x1b",
    "Tab": "\t",
    "Up": "\x1bOA",
    "Down": "\x1bOB",
    "Right": "\x1bOC",
    "Left": "\x1bOD",
    "Home": "\x1bOH",
    "End": "\x1bOF",
    "PgDn": "\x1b[6~",
}
# pyte lacks the sequences with which xterm repeats a character and scrolls; tmux's entry has fewer.
VARIABLES = {"TERM": "screen-256color", "LC_ALL": "C.UTF-8", "NO_COLOR": "", "DEBUGINFOD_URLS": ""}
LEAVES_SCREEN = b"\x1b[?1049l"


class Emulator(pyte.Screen):
    def scroll(self, count, row, step):
        self.save_cursor()
        self.cursor.y = row
        for _ in range(count or 1):
            step()
        self.restore_cursor()

    def scroll_up(self, count=1):
        self.scroll(count, self.margins.bottom if self.margins else self.lines - 1, self.index)

    def scroll_down(self, count=1):
        self.scroll(count, self.margins.top if self.margins else 0, self.reverse_index)


class Stream(pyte.ByteStream):
    csi = pyte.ByteStream.csi | {"S": "scroll_up", "T": "scroll_down"}
    events = pyte.ByteStream.events | {"scroll_up", "scroll_down"}


class Screen:
    """A subclass gives read(timeout), write(bytes) and poll()."""

    def __init__(self, columns, rows, patience):
        self.screen = Emulator(columns, rows)
        self.stream = Stream(self.screen)
        self.patience = patience
        self.raw = b""

    def update(self, timeout=0.02):
        while data := self.read(timeout):
            self.raw += data
            self.stream.feed(data)
            timeout = 0.005
        return self

    @property
    def text(self):
        return "\n".join(self.screen.display)

    @property
    def selected(self):
        """The row that the cursor is on."""
        return next((row for row in self.screen.display if row[0] in "▸>"), "")

    def until(self, condition, what):
        deadline = time.monotonic() + self.patience
        while True:
            ended = self.poll() is not None
            self.update()
            if value := condition():
                return value
            assert not ended, f"ended with {self.poll()} before {what}:\n{self.text}"
            assert time.monotonic() < deadline, f"timed out waiting for {what}:\n{self.text}"

    def see(self, pattern):
        """Wait until the screen matches, and give the match."""
        return self.until(lambda: re.search(pattern, self.text, re.M), repr(pattern))

    def see_no(self, pattern):
        self.until(lambda: not re.search(pattern, self.text, re.M), f"{pattern!r} to go")

    def see_selected(self, pattern):
        return self.until(lambda: re.search(pattern, self.selected), f"the cursor on {pattern!r}")

    def press(self, *keys):
        """Each is the name of a key, or text to type."""
        self.write("".join(KEYS.get(key, key) for key in keys).encode())
        return self

    def click(self, pattern):
        row, found = next(
            (row, found)
            for row, line in enumerate(self.screen.display)
            if (found := re.search(pattern, line))
        )
        place = chr(33 + found.start()) + chr(33 + row)
        return self.press(f"\x1b[M {place}\x1b[M#{place}")

    def wait(self):
        """Wait for the end, and give the exit status."""
        self.until(lambda: self.poll() is not None, "the end")
        return self.poll()

    @property
    def printed(self):
        """What was written after the screen was given back."""
        text = self.raw.rpartition(LEAVES_SCREEN)[2].decode()
        return re.sub(r"\x1b(\[[0-9;?]*[a-zA-Z]|[>=])|\r", "", text)


class Terminal(Screen):
    """On this machine. `stdin` is a Path to read in place of the terminal."""

    def __init__(self, *parts, columns=80, rows=24, env=None, cwd=None, stdin=None, patience=60):
        super().__init__(columns, rows, patience)
        self.master, self.slave = os.openpty()
        self.resize(columns, rows)
        self.first_modes = self.modes
        with open(stdin) if stdin else contextlib.nullcontext(self.slave) as source:
            self.child = subprocess.Popen(
                words(*parts),
                stdin=source,
                stdout=self.slave,
                stderr=self.slave,
                env=os.environ | VARIABLES | (env or {}),
                cwd=cwd,
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0),
            )
        self.pid = self.child.pid

    @property
    def modes(self):
        return termios.tcgetattr(self.master)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def read(self, timeout):
        ready = select.select([self.master], [], [], timeout)[0]
        return os.read(self.master, 1 << 16) if ready else b""

    def write(self, data):
        os.write(self.master, data)

    def poll(self):
        status = self.child.poll()
        return status if status is None or status >= 0 else 128 - status

    def close(self):
        """Ctrl-C also ends a command that tui started."""
        with contextlib.suppress(AssertionError):
            if self.poll() is None:
                self.patience = 10
                self.press("\x03\x03").wait()
        self.child.send_signal(signal.SIGKILL)
        self.child.wait()
        os.close(self.master)
        os.close(self.slave)


class GuestTerminal(Screen):
    """In a guest, where script(1) makes the pseudo-terminal and keys come through a FIFO."""

    def __init__(self, guest, *parts, columns=80, rows=24):
        super().__init__(columns, rows, guest.patience)
        self.guest = guest
        self.fifo = f"/tmp/keys-{time.monotonic_ns()}"
        inner = f"stty cols {columns} rows {rows}; exec {shlex.join(words(*parts))}"
        job = (
            "[ -e /dev/pts/ptmx ] || { mkdir -p /dev/pts && mount -t devpts devpts /dev/pts; }; "
            f"mkfifo {self.fifo}; exec script -qefc {shlex.quote(inner)} /dev/null <>{self.fifo}"
        )
        self.process = guest.start(["sh", "-c", job], env=VARIABLES | {"SHELL": "/bin/sh"})

    def read(self, timeout):
        time.sleep(timeout)
        return (self.process.streams / "stdout").read_bytes()[len(self.raw) :]

    def write(self, data):
        octal = "".join(f"\\{byte:03o}" for byte in data)
        self.guest.send(f"printf '{octal}' >{self.fifo}")

    def poll(self):
        return self.process.poll()

    def close(self):
        self.process.kill_group()
