"""`stat -I --openmetrics`, scraped on loopback by node_exporter and Prometheus."""

import contextlib
import json
import re
import shlex
import signal
import socket
import urllib.parse
from pathlib import Path

import pytest

from harness.browser import fetch
from harness.machine import wait_until

PACKAGING = Path(__file__).parents[2] / "packaging"
ODD_NAME = 'say "hi" \\ there'


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return "127.0.0.1:%d" % probe.getsockname()[1]


def query(address, expression):
    with contextlib.suppress(OSError):
        answer = fetch(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}")
        return [float(series["value"][1]) for series in json.loads(answer)["data"]["result"]]


@pytest.mark.needs("root", "tool:prometheus", "tool:prometheus-node-exporter")
def test_prometheus_scrapes_a_running_gate(gateprof, machine, workload, tmp_path):
    exporter, server = free_address(), free_address()
    job = {"job_name": "node", "static_configs": [{"targets": [exporter]}]}
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    machine.start(
        "prometheus-node-exporter --collector.disable-defaults --collector.textfile",
        f"--collector.textfile.directory={tmp_path} --web.listen-address={exporter}",
    )
    machine.start(
        f"prometheus --config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data --web.listen-address={server}",
    )
    run = gateprof.start(
        "stat -I 100 --openmetrics gates.prom -o /dev/null --by arg0 --in step --in multiply",
        ["--name", ODD_NAME, "--"],
        workload("steady", calls=321, faults=5, wait=1),
    ).wait_for("done")
    wait_until(lambda: query(server, 'gateprof_spans_total{gate="step"}') == [321], "a scrape")
    assert run.poll() is None
    served = fetch(f"http://{exporter}/metrics").splitlines(keepends=True)
    (tmp_path / "served").write_text("".join(line for line in served if "gateprof_" in line))
    machine.run("promtool check metrics", stdin=tmp_path / "served").check()
    assert query(server, "node_textfile_scrape_error") == [0]
    assert query(server, f"gateprof_spans_total{{gate={json.dumps(ODD_NAME)}}}") == [321]
    assert query(server, 'gateprof_by_spans_total{gate="step"}') == [321]
    faults = 'gateprof_span_events_bucket{gate="step",event="page-faults",le=~"%s(.0)?"}'
    assert (query(server, faults % 3), query(server, faults % 7)) == ([0], [321])
    times = 'gateprof_span_time_seconds_bucket{gate="step",event="duration_time"}'
    assert 1e-7 < query(server, f"histogram_quantile(0.5, {times})")[0] < 0.1


def test_a_strict_parser_takes_the_file(gateprof, workload, tmp_path):
    parser = pytest.importorskip("prometheus_client.openmetrics.parser")
    flags = "stat --openmetrics m.prom --by thread --metric each=page-faults/spans --in step --"
    gateprof(flags, workload("steady", calls=30, faults=5)).check()
    text = (tmp_path / "m.prom").read_text()
    families = {family.name: family for family in parser.text_string_to_metric_families(text)}
    (sample,) = families["gateprof_spans"].samples
    assert families["gateprof_spans"].type == families["gateprof_events"].type == "counter"
    assert (sample.name, sample.value) == ("gateprof_spans_total", 30)


@pytest.mark.needs("root")
def test_the_systemd_unit_s_command_keeps_a_file(gateprof, machine, workload, tmp_path):
    unit = (PACKAGING / "gateprof@.service").read_text().replace("\\\n", " ")
    target = machine.start(workload("faults", calls=7, inside=3, wait=1)).wait_for("ready")
    (tmp_path / "app.gates").write_text("--in touch\n")
    command = re.search(r"^ExecStart=\S+ (.*)", unit, re.M)[1].replace("%i", "app")
    for name, value in ("/etc/gateprof", tmp_path), ("${TEXTFILES}", tmp_path), ("${INTERVAL}", 50):
        command = command.replace(name, str(value))
    run = gateprof.start(shlex.split(command.replace("$TARGET", f"-p {target.pid}")))
    metrics = tmp_path / "gateprof-app.prom"
    wait_until(lambda: metrics.exists() or run.poll() is not None, "the first interval")
    target.kill(signal.SIGUSR1)
    run.wait().check()
    assert re.search(r'^gateprof_spans_total{.*gate="touch"} 7$', metrics.read_text(), re.M)
