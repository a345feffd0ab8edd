"""Real servers on loopback, for tests and benchmarks. Each keeps its own count of requests.

    with Redis(machine, tmp_path) as redis:
        running = stat.start(engine, f"--in call -p {redis.pid}")
        redis.load(1000)

`wrapper` is a command that starts the server, such as gateprof's. `unprivileged` runs all of it as
the user nobody. A test asks for a server with @pytest.mark.needs(Redis.NEED).
"""

import os
import re
import shutil
import signal
import socket
import tempfile
from pathlib import Path

from .machine import wait_until, words

LOOPBACK = "127.0.0.1"


def free_port():
    with socket.socket() as listener:
        listener.bind((LOOPBACK, 0))
        return listener.getsockname()[1]


class Server:
    """A subclass gives command() and read_pid(), which is None until the server is ready."""

    STOP_SIGNAL = signal.SIGTERM

    def __init__(self, machine, folder, *, wrapper=(), unprivileged=False):
        self.machine = machine
        self.folder = Path(tempfile.mkdtemp(prefix=f"{type(self).__name__.lower()}-", dir=folder))
        self.folder.chmod(0o777)
        self.port = free_port()
        self.wrapper = wrapper
        self.unprivileged = unprivileged

    def __enter__(self):
        def ready():
            assert self.process.poll() is None, self.process.stdout + self.process.stderr
            return self.read_pid()

        self.process = self.machine.start(
            self.wrapper, self.command(), unprivileged=self.unprivileged, cwd=self.folder
        )
        self.pid = wait_until(ready, f"{type(self).__name__} to start")
        return self

    def stop(self):
        """Shuts the server down, and gives the finished command: the wrapper's, if there is one."""
        if self.process.poll() is None:
            os.kill(self.pid, self.STOP_SIGNAL)
        return self.process.wait()

    def __exit__(self, *exception):
        self.stop()

    def lines_of(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def cpu_ns(self):
        """The CPU time of the first process's live threads."""
        threads = Path(f"/proc/{self.pid}/task").glob("*/sched")
        times = (re.search(r"sum_exec_runtime\s+:\s+(\S+)", t.read_text())[1] for t in threads)
        return sum(float(ms) for ms in times) * 1e6


class Redis(Server):
    """Each command is one call of the function `call`."""

    NEED = "tool:redis-server"

    def command(self):
        settings = f"--bind {LOOPBACK} --port {self.port} --save '' --pidfile pid"
        return words("redis-server", settings)

    def read_pid(self):
        return "Ready to accept" in self.process.stdout and int(self.lines_of("pid")[0])

    def client(self, tool, *arguments):
        command = words([tool], f"-h {LOOPBACK} -p {self.port}", *arguments)
        return self.machine.run(command).check().stdout

    def load(self, requests, pipeline=1, clients=4):
        """Sends GETs. redis-benchmark sends two CONFIG commands first."""
        self.client("redis-benchmark", f"-q -t get -n {requests} -P {pipeline} -c {clients}")

    def calls(self):
        """Commands so far by name, from `commandstats`. This INFO is counted in the next answer."""
        answer = self.client("redis-cli", "info commandstats")
        found = re.findall(r"cmdstat_(\S+):calls=(\d+)", answer)
        return {name: int(count) for name, count in found}


class Postgres(Server):
    """Always runs as nobody, since it refuses root. It has pgbench's tables, at scale 1.

    With `private`, it runs a copy of the program that no other server on the machine does.
    """

    BIN = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path("/usr/lib/postgresql"))
    NEED = f"tool:{BIN}/postgres"
    STOP_SIGNAL = signal.SIGINT

    def __init__(self, machine, folder, *, wrapper=(), private=False):
        super().__init__(machine, folder, wrapper=wrapper, unprivileged=True)
        self.program = self.BIN / "postgres"
        if private:
            self.program = Path(shutil.copy(self.program, self.folder))
        options = "-D data -U postgres -A trust --no-sync --no-locale"
        machine.run(self.BIN / "initdb", options, unprivileged=True, cwd=self.folder).check()

    def command(self):
        settings = [
            f"listen_addresses={LOOPBACK}",
            f"port={self.port}",
            "unix_socket_directories=",
            "shared_preload_libraries=pg_stat_statements",
            "fsync=off",
            "autovacuum=off",
        ]
        return [self.program, "-D", "data", *(f"--{each}" for each in settings)]

    def read_pid(self):
        lines = self.lines_of("data/postmaster.pid")
        return len(lines) > 7 and lines[7].startswith("ready") and int(lines[0])

    def __enter__(self):
        super().__enter__()
        self.sql("create extension pg_stat_statements")
        self.client("pgbench", "-i -q")
        return self

    def client_command(self, tool, *arguments):
        server = f"-h {LOOPBACK} -p {self.port} -U postgres"
        return words(self.BIN / tool, server, *arguments, "postgres")

    def client(self, tool, *arguments):
        return self.machine.run(self.client_command(tool, *arguments)).check().stdout

    def sql(self, text):
        return self.client("psql", "-X -A -t -c", [text]).strip()

    def load(self, options):
        """Runs `pgbench -S` with options such as "-t 100 -c 2". Gives transactions a second."""
        return float(re.search(r"tps = ([\d.]+)", self.client("pgbench", "-n -S", options))[1])

    def calls(self):
        """Statements so far, from pg_stat_statements. This query is counted in the next answer."""
        return int(self.sql("select sum(calls) from pg_stat_statements"))


class Nginx(Server):
    """A master, and `workers` processes that answer every request with "ok".

    With the port of a `backend`, they pass it on instead. The log has each request's seconds.
    """

    NEED = "tool:nginx"

    def __init__(self, machine, folder, *, workers=2, backend=None, **options):
        super().__init__(machine, folder, **options)
        self.workers = workers
        self.action = f"proxy_pass http://{LOOPBACK}:{backend}" if backend else "return 200 ok"

    def command(self):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.folder / "nginx.conf").write_text(
            f"""daemon off; pid pid; worker_processes {self.workers}; error_log stderr notice;
            events {{}}
            http {{
                log_format seconds $request_time; access_log access.log seconds;
                {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                server {{
                    listen {LOOPBACK}:{self.port} reuseport;
                    location / {{ {self.action}; }}
                }}
            }}"""
        )
        return ["nginx", "-e", "stderr", "-p", self.folder, "-c", "nginx.conf"]

    def read_pid(self):
        started = re.findall(r"start worker process \d", self.process.stderr)
        return len(started) >= self.workers and int(self.lines_of("pid")[0])

    def load(self, requests):
        """One connection for each request. The server logs a request before it hangs up."""
        for _ in range(requests):
            with socket.create_connection((LOOPBACK, self.port)) as connection:
                connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
                assert connection.makefile("rb").read().endswith(b"ok")

    def calls(self):
        """Requests so far, from the access log."""
        return len(self.lines_of("access.log"))
