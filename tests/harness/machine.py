"""Commands on a machine: this one or a guest.

A command's streams are files in a scratch folder that the host and the guests see under the
same path, so that a test cannot tell the machines apart, and a full pipe never blocks a target.
"""

import contextlib
import os
import platform
import shlex
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from . import BUILD

AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def words(*parts):
    """Flatten into an argv. A string is split as by a shell; a list's items are whole words."""
    argv = []
    for part in parts:
        if isinstance(part, str):
            argv += shlex.split(part)
        elif isinstance(part, (list, tuple)):
            argv += map(str, part)
        else:
            argv.append(str(part))
    return argv


def wait_until(condition, what, timeout=60):
    """Poll until condition() is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


@dataclass
class Finished:
    """A command that has ended. `status` is as in a shell: 128+N for signal N."""

    argv: list
    status: int
    stdout: str
    stderr: str

    def check(self, status=0):
        assert self.status == status, (
            f"{shlex.join(self.argv)}\nexited {self.status}, not {status}\n{self.stderr[-4000:]}"
        )
        return self


class Process:
    """A running command. A machine's subclass gives `pid`, poll(), kill() and kill_group()."""

    def __init__(self, argv, streams, patience):
        self.argv = argv
        self.streams = streams
        self.patience = patience

    @property
    def stdout(self):
        return (self.streams / "stdout").read_bytes().decode(errors="replace")

    @property
    def stderr(self):
        return (self.streams / "stderr").read_bytes().decode(errors="replace")

    def wait_for(self, text):
        """Wait until the command has written `text` on either stream."""

        def written():
            ended = self.poll() is not None
            found = text in self.stdout or text in self.stderr
            assert found or not ended, f"ended without writing {text!r}:\n{self.stderr}"
            return found

        wait_until(written, f"{text!r} from {shlex.join(self.argv)}", self.patience)
        return self

    def wait(self, timeout=None):
        wait_until(
            lambda: self.poll() is not None, shlex.join(self.argv), timeout or self.patience
        )
        return Finished(self.argv, self.poll(), self.stdout, self.stderr)


class Machine:
    """A subclass gives `name`, `arch`, `build` (where gateprof is), `patience`, spawn()."""

    cpu = None  # the profile of the modelled PMU, while one is loaded

    def __init__(self, scratch):
        self.scratch = scratch
        self.runs = scratch
        self.started = []

    def start(self, *parts, stdin="", env=None, cwd=None, unprivileged=False):
        """Start words(*parts). `stdin` is text, bytes or a Path; `env` adds variables."""
        argv = words(*parts)
        if unprivileged and self.is_root:
            argv = AS_NOBODY + argv
        streams = Path(tempfile.mkdtemp(prefix="run-", dir=self.runs))
        streams.chmod(0o777)
        if isinstance(stdin, Path):
            stdin = stdin.read_bytes()
        (streams / "stdin").write_bytes(stdin.encode() if isinstance(stdin, str) else stdin)
        for name in ("stdout", "stderr"):
            (streams / name).touch()
        # No test may ask a symbol server that the developer's shell happens to name.
        variables = {"DEBUGINFOD_URLS": ""} | {k: str(v) for k, v in (env or {}).items()}
        process = self.spawn(argv, streams, variables, cwd or streams)
        self.started.append(process)
        return process

    def run(self, *parts, timeout=None, **options):
        """Like start(), but wait for the end."""
        return self.start(*parts, **options).wait(timeout)

    def read(self, path):
        """A file as the machine sees it, such as one in its /proc."""
        return self.run(["cat", path]).check().stdout

    def end_older(self, spared, newest=8):
        """For a long test: frees the ids of the commands before the newest few, bar `spared`."""
        for process in self.started[:-newest]:
            if process is not spared:
                self.started.remove(process)
                process.kill_group()

    def end_started(self):
        while self.started:
            self.started.pop().kill_group()


class HostProcess(Process):
    def __init__(self, argv, streams, variables, cwd):
        super().__init__(argv, streams, Host.patience)
        with (
            open(streams / "stdin") as stdin,
            open(streams / "stdout", "a") as stdout,
            open(streams / "stderr", "a") as stderr,
        ):
            # As a background job, pytest ignores SIGINT, and so would every command.
            self.child = subprocess.Popen(
                ["env", "--default-signal", *argv],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=os.environ | variables,
                cwd=cwd,
                start_new_session=True,
            )
        self.pid = self.child.pid

    def poll(self):
        # The child stays a zombie until kill_group(), so that its id cannot be reused.
        end = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return end and end.si_status + (0 if end.si_code == os.CLD_EXITED else 128)

    def kill(self, number=signal.SIGKILL):
        os.kill(self.pid, number)

    def kill_group(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.child.wait()


class Host(Machine):
    name = "host"
    arch = platform.machine()
    build = BUILD
    is_root = os.geteuid() == 0
    patience = 120
    spawn = HostProcess

    def read(self, path):
        return Path(path).read_text(errors="replace")
