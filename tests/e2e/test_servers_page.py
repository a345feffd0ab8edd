"""The commands of docs/servers.md run, and agree with each server's own figures."""

import re
import shlex
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import ROOT
from harness.servers import LOOPBACK, Nginx, Postgres, Redis

PAGE = (ROOT / "docs" / "servers.md").read_text()
SECTION = re.compile(r"^## ([^\n]+)\n.*?```sh\ngateprof stat (.*?) -p 4242\n```", re.M | re.S)
COMMANDS = {heading: shlex.split(flags) for heading, flags in SECTION.findall(PAGE)}

pytestmark = pytest.mark.needs("x86_64")


@pytest.fixture
def attach(stat, tmp_path):
    def measure(engine, heading, server, load):
        """The gate of that section, over the time that `load` takes."""
        done = tmp_path / "done"
        waits = ["sh", "-c", f"echo attached; until [ -e {done} ]; do sleep 0.05; done"]
        running = stat.start(engine, [*COMMANDS[heading], "-p", str(server.pid)], waits)
        running.process.wait_for("attached")
        load()
        done.touch()
        return running.result().gates[0]

    return measure


@pytest.mark.needs("root", Postgres.NEED)
def test_statements_by_their_text_equal_pg_stat_statements(attach, machine, tmp_path, engine):
    with Postgres(machine, tmp_path, private=True) as server:
        server.sql("select pg_stat_statements_reset()")

        def load():
            server.client("pgbench", "-n -N -M prepared -t 50 -c 2")

        gate = attach(engine, "A tree of processes", server, load)
        lines = server.sql("select calls, query from pg_stat_statements where calls > 50")
    own = {text: int(calls) for calls, text in (line.split("|") for line in lines.splitlines())}
    ours = {text.rstrip(";"): row.spans for row in gate.by for text in row.key.values()}
    planned = {text: calls for text, calls in own.items() if text not in ("BEGIN", "END")}
    assert len(planned) == 3
    assert {text: spans for text, spans in ours.items() if spans > 50} == planned


class SlowBackend(BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.02)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nok")


@pytest.fixture
def backend():
    with type("Server", (ThreadingHTTPServer,), {"request_queue_size": 64})(
        (LOOPBACK, 0), SlowBackend
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.needs(Nginx.NEED)
def test_requests_in_an_event_loop_agree_with_the_log(attach, backend, machine, tmp_path, engine):
    with Nginx(machine, tmp_path, backend=backend, unprivileged=engine == "inline-user") as nginx:

        def load():
            with ThreadPoolExecutor(32) as clients:
                list(clients.map(nginx.load, [20] * 32))

        gate = attach(engine, "An event loop", nginx, load)
        logged = statistics.quantiles(map(float, nginx.lines_of("access.log")), n=10)
        assert (gate.spans, gate.unclosed, nginx.calls()) == (640, 0, 640)
    # nginx counts in milliseconds, and reads its clock only once for each turn of its loop.
    per_span = gate.events["duration_time"].per_span
    assert per_span.p50 / 1e9 == pytest.approx(logged[4], rel=0.1, abs=0.003)
    assert per_span.p90 / 1e9 == pytest.approx(logged[8], rel=0.1, abs=0.003)


def test_a_job_has_the_page_faults_of_its_work(stat, workload, engine):
    gate = stat(engine, COMMANDS["A queue"], workload("jobs"))
    assert (gate.spans, gate.events["page-faults"].total) == (70, sum(n % 7 for n in range(70)))


@pytest.mark.needs(Redis.NEED)
def test_a_budget_gives_the_count_or_a_marked_estimate(attach, machine, tmp_path, engine):
    with Redis(machine, tmp_path, unprivileged=engine == "inline-user") as redis:
        gate = attach(engine, "Cost in production", redis, lambda: redis.load(200_000, 16))
        calls = sum(redis.calls().values())
    assert gate.spans == calls or gate.spans_reason
    assert gate.spans > 0
