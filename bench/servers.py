"""What a gate costs real servers: CPU on each Redis request, and PostgreSQL's throughput."""

import contextlib
import json
import signal
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, Callable, Iterator

import frame
from harness.machine import Host
from harness.program import public_copy
from harness.servers import Postgres, Redis

REQUESTS = 320_000
PIPELINE = 16
PGBENCH = "-c 2 -T 3"
QUERY = "PortalRun"  # once for each query of the simple protocol
HISTOGRAM = """
uprobe:{program}:{function} {{ @start[tid] = nsecs; }}
uretprobe:{program}:{function} /@start[tid]/ {{
    @ns = hist(nsecs - @start[tid]); @calls = count(); delete(@start[tid]);
}}
interval:ms:100 {{ printf("tracing\\n"); }}
"""

frame.require("bpftrace", "redis-server", str(Postgres.BIN / "postgres"), root=True)
scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)
folder.chmod(0o777)
host = Host(folder)
gateprof = public_copy(host)
result = folder / "result.json"


def stat(function: str, engine: str) -> list[Any]:
    """The default command, but for its output."""
    result.unlink(missing_ok=True)
    return [gateprof, "stat", "--engine", engine, "--in", function, "--json", "-o", result]


def check_spans(least: int) -> None:
    """A tool that measured nothing would look very cheap."""
    spans = json.loads(result.read_text())["gates"][0]["spans"]
    assert spans >= least, f"{spans} spans of at least {least}"


@contextlib.contextmanager
def gateprof_on(pid: int, function: str, engine: str, unprivileged: bool) -> Iterator[None]:
    """Beside -p, gateprof starts its command once the probes are in, and ends when that does."""
    command = ["sh", "-c", "echo attached $$; exec sleep 600"]
    running = host.start(
        stat(function, engine), f"-p {pid} --", command, unprivileged=unprivileged
    ).wait_for("attached")
    yield
    host.run(["sh", "-c", f"kill {running.stdout.split()[1]}"]).check()
    running.wait()


@contextlib.contextmanager
def bpftrace_on(pid: int, function: str, children: bool = False) -> Iterator[None]:
    """bpftrace cannot follow children. It probes the file instead, which is a private copy."""
    script = HISTOGRAM.format(program=Path(f"/proc/{pid}/exe").readlink(), function=function)
    running = host.start(["bpftrace", "-e", script], [] if children else ["-p", pid])
    running.wait_for("tracing")
    yield
    running.kill(signal.SIGINT)
    assert "@calls" in running.wait().stdout


def request_ns(redis: Any) -> float:
    redis.load(REQUESTS // 20, PIPELINE)
    before_ns = redis.cpu_ns()
    redis.load(REQUESTS, PIPELINE)
    return float(redis.cpu_ns() - before_ns) / REQUESTS


def redis_bare() -> float:
    with Redis(host, folder, unprivileged=True) as redis:
        return request_ns(redis)


def redis_bpftrace() -> float:
    with Redis(host, folder, unprivileged=True) as redis, bpftrace_on(redis.pid, "call"):
        return request_ns(redis)


def redis_attached(engine: str, unprivileged: bool) -> float:
    with Redis(host, folder, unprivileged=True) as redis:
        with gateprof_on(redis.pid, "call", engine, unprivileged):
            cost_ns = request_ns(redis)
    check_spans(REQUESTS)
    return cost_ns


def redis_launched(engine: str, unprivileged: bool) -> float:
    wrapper = [*stat("call", engine), "--"]
    with Redis(host, folder, wrapper=wrapper, unprivileged=unprivileged) as redis:
        cost_ns = request_ns(redis)
    check_spans(REQUESTS)
    return cost_ns


def measure_redis() -> None:
    print(f"Redis, GET in pipelines of {PIPELINE}, a gate on `call`: the server's CPU a request")
    cases: dict[str, Callable[[], float]] = {"bare": redis_bare, "bpftrace": redis_bpftrace}
    goals = {}
    for how, case in (("attached", redis_attached), ("launched", redis_launched)):
        for name, engine, unprivileged, goal in (
            ("as root", "auto", False, 0.1),
            ("as the server's user", "auto", True, 0.1),
            ("kernel engine", "kernel", False, 1.2),
        ):
            cases[f"{how}, {name}"] = partial(case, engine, unprivileged)
            goals[f"{how}, {name}"] = goal
    figures = frame.interleave(cases)
    frame.show(figures, "ns")
    added = {
        f"added: {name}": [cost - bare for cost, bare in zip(costs, figures["bare"])]
        for name, costs in figures.items()
    }
    for name, goal in goals.items():
        frame.ratio(added, f"added: {name}", "added: bpftrace", at_most=goal)


def measure_postgres() -> None:
    print(f"pgbench -S {PGBENCH}, a gate on {QUERY}, attached to the postmaster")
    with Postgres(host, folder, private=True) as postgres:

        def with_bpftrace() -> float:
            with bpftrace_on(postgres.pid, QUERY, children=True):
                return float(postgres.load(PGBENCH))

        def with_gateprof(engine: str) -> float:
            with gateprof_on(postgres.pid, QUERY, engine, False):
                rate = float(postgres.load(PGBENCH))
            check_spans(int(rate))
            return rate

        cases: dict[str, Callable[[], float]] = {
            "bare": partial(postgres.load, PGBENCH),
            "bpftrace": with_bpftrace,
            "gateprof": partial(with_gateprof, "auto"),
            "kernel engine": partial(with_gateprof, "kernel"),
        }
        figures = frame.interleave(cases, rounds=7)
    frame.show(figures, "queries/s")
    frame.ratio(figures, "bpftrace", "bare")
    frame.ratio(figures, "kernel engine", "bare")
    frame.ratio(figures, "gateprof", "bare", at_least=0.97)


try:
    measure_redis()
    measure_postgres()
finally:
    host.end_started()
frame.finish()
