"""debuginfod is asked only for what is needed and not at hand, and is not waited for long."""

import http.server
import re
import socket
import threading

import pytest


class Server(http.server.ThreadingHTTPServer):
    """A debuginfod on loopback that has `files`, and remembers what it was asked."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path)
            contents = self.server.files.get(self.path)
            self.send_response(200 if contents else 404)
            self.send_header("Content-Length", str(len(contents or b"")))
            self.end_headers()
            self.wfile.write(contents or b"")

        def log_message(self, *arguments):
            pass

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.files, self.asked = files, []


def environment(port, tmp_path):
    return {
        "DEBUGINFOD_URLS": f"http://127.0.0.1:{port}",
        "DEBUGINFOD_CACHE_PATH": str(tmp_path / "cache"),
        "no_proxy": "*",
    }


@pytest.fixture
def served(workload, machine, tmp_path):
    """A server with the debug file of `.program`, which is stripped of all but its exports."""
    program = workload.build("regions", flags="-rdynamic -lsqlite3", private=True)
    debug = tmp_path / "regions.debug"
    machine.run("objcopy --only-keep-debug", program, debug).check()
    machine.run("strip", program).check()
    build_id = re.search(r"Build ID: (\w+)", machine.run("readelf -n", program).stdout)[1]
    with Server({f"/buildid/{build_id}/debuginfo": debug.read_bytes()}) as server:
        server.program, server.env = program, environment(server.server_port, tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("point", ["steps", "malloc", "regions:st*", "marker:part"])
def test_nothing_is_asked_for_a_point_that_is_at_hand(stat, served, engine, point):
    result = stat(engine, ["--in", point], served.program, env=served.env)
    assert (served.asked, result.run.stderr) == ([], "")


@pytest.mark.parametrize("flags", ["--in folded", "--in regions:folded", "--in steps --by arg0"])
def test_only_the_file_that_is_needed_is_asked_for_and_only_once(stat, served, flags):
    first, second = (stat("auto", flags, served.program, env=served.env) for _ in range(2))
    assert first.spans == second.spans == (90 if "folded" in flags else 20)
    assert served.asked == list(served.files)
    assert first.run.stderr == "gateprof: asking debuginfod about regions: done\n"
    assert second.run.stderr == ""


def test_a_list_of_all_points_needs_the_debug_file(gateprof, served):
    gateprof("list points", served.program, "steps", env=served.env).check()
    assert served.asked == []
    assert "folded" in gateprof("list points", served.program, env=served.env).check().stdout


@pytest.mark.needs("root")
def test_a_report_asks_for_lines_only_when_it_shows_them(gateprof, served):
    gateprof("record -e page-faults:u -c 1 --", served.program, env=served.env).check()
    assert " touch " in gateprof("report", env=served.env).check().stdout
    assert list(served.files)[0] not in served.asked
    assert "workload.h:" in gateprof("report --sort line", env=served.env).check().stdout


def test_a_silent_server_is_given_up_on_once(gateprof, served, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = environment(silent.getsockname()[1], tmp_path)
        run = gateprof("stat --in folded --", served.program, env=env, timeout=60).check(125)
    assert run.stderr.count("asking debuginfod") == 1
    assert "no answer" in run.stderr and "regions is stripped" in run.stderr
