"""Points follow threads, children, exec and dlopen; gateprof attaches to what already runs."""

import os
import re
import signal
from pathlib import Path

import pytest

from harness.machine import wait_until

GATE = "--in touch -e page-faults"
kernel_only = pytest.mark.engines("kernel")


def check_spans(gate, spans):
    """Every call in these workloads takes 20 page faults."""
    assert (gate.spans, gate.unclosed, gate.missed) == (spans, 0, 0)
    assert gate.events["page-faults"].per_span.min == 20
    assert gate.events["page-faults"].per_span.p50 == 20


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("how", ["thread", "vfork", "grandchild", "spawn", "exec"])
def test_a_relative_is_followed(stat, workload, engine, how):
    check_spans(stat(engine, GATE, workload("family", how)), 11)


@pytest.mark.guests()
@pytest.mark.parametrize("how", ["fork", "fork-exec"])
def test_a_child_is_followed(stat, workload, engine, how):
    check_spans(stat(engine, GATE, workload("family", how)), 11)


@pytest.mark.parametrize("how", ["raw-fork", "counters-off"])
def test_a_count_that_may_be_short_is_marked(stat, workload, engine, how):
    faults = stat(engine, GATE, workload("family", how)).events["page-faults"]
    assert faults.total >= 11 * 20 or faults.estimated


def test_no_inherit_leaves_a_child_out(stat, workload, engine):
    check_spans(stat(engine, f"--no-inherit {GATE}", workload("family", "fork")), 6)


@pytest.mark.parametrize("text, spans", [('exec "$0.bin" thread', 11), ('"$0.bin" fork;' * 2, 22)])
def test_a_program_behind_a_wrapper_script(stat, workload, engine, tmp_path, text, spans):
    (tmp_path / "wrapper.bin").symlink_to(workload.build("family"))
    check_spans(stat(engine, GATE, write_script(tmp_path / "wrapper", text)), spans)


def test_a_point_that_never_resolves_is_a_failure(stat, engine, tmp_path):
    result = stat(engine, GATE, write_script(tmp_path / "wrapper", "true"), status=125)
    assert result.events["page-faults"].total is None
    assert "touch" in result.run.stderr


@pytest.mark.guests("6.1")
@pytest.mark.parametrize("point", ["--in libplugin.so:{}", "--pending --in {}"])
def test_a_library_is_probed_each_time_that_it_is_loaded(stat, workload, engine, point):
    library = workload.build("family_plugin", flags="-shared -fPIC", output="libplugin.so")
    gates = [point.format(f"plugin_{name} --name {name}") for name in ("touch", "start")]
    program = workload("family", "dlopen", library)
    result = stat(engine, " ".join(["-e page-faults", *gates]), program)
    check_spans(result.gate("touch"), 5)
    assert result.gate("start").spans == 2


@pytest.fixture
def crew(machine, workload):
    """Starts a program of this test's own, whose three threads wait to make 10, 20 and 30 calls."""
    program = workload.build("crew", private=True)

    def start(*wrapper):
        return machine.start(*wrapper, program).wait_for("ready")

    start.program = program
    return start


@kernel_only
@pytest.mark.guests()
def test_attaching_to_a_process_takes_all_its_threads(stat, workload, engine, crew):
    target, other = crew(), crew()
    gate = stat(engine, f"{GATE} -p {target.pid}", workload("release", other.pid, target.pid))
    check_spans(gate, 60)
    target.wait().check()


@kernel_only
@pytest.mark.needs("x86_64")
def test_threads_that_race_for_the_kernels_probe_page(stat, machine, workload, engine):
    target = machine.start(workload("first_step")).wait_for("ready")
    result = stat(engine, f"{GATE} -p {target.pid}", workload("release", target.pid))
    faults = result.events["page-faults"]
    assert result.spans == 8 and faults.uncertainty < 8
    assert faults.raw - 1 == faults.total >= 8 * 20


@kernel_only
def test_attaching_to_a_thread_leaves_out_the_others(stat, workload, engine, crew):
    target = crew()
    thread = re.search(r"thread 2 is (\d+)", target.stdout)[1]
    check_spans(stat(engine, f"{GATE} -t {thread}", workload("release", target.pid)), 20)


@kernel_only
def test_attaching_inside_another_mount_namespace(stat, workload, engine, crew, machine, tmp_path):
    (hidden := tmp_path / "hidden").mkdir()
    script = 'mount -t tmpfs none "$0" && cp "$1" "$0" && exec "$0/crew"'
    target = crew(["unshare", "--mount", "sh", "-c", script, hidden])
    check_spans(stat(engine, f"{GATE} -p {target.pid}", workload("release", target.pid)), 60)


@kernel_only
@pytest.mark.guests("6.1")
@pytest.mark.alone
def test_the_whole_machine(stat, workload, engine, crew):
    release = workload("release", crew().pid, crew().pid)
    check_spans(stat(engine, f"-a --in {crew.program}:touch -e page-faults", release), 120)


@kernel_only
@pytest.mark.needs("two-cpus")
@pytest.mark.alone
def test_one_cpu(stat, workload, engine, crew):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    release = workload("release", *(crew(f"taskset -c {cpu}").pid for cpu in cpus))
    check_spans(stat(engine, f"-C {cpus[1]} --in {crew.program}:touch -e page-faults", release), 60)


@pytest.fixture
def cgroup(machine, tmp_path):
    """A new cgroup below the test's own: its name, and its folder."""
    mount = re.search(r"(\S+) cgroup2 ", machine.read("/proc/mounts"))
    own = re.search(r"^0::(.*)", machine.read("/proc/self/cgroup"), re.MULTILINE)
    if not (mount and own):
        pytest.skip("needs cgroup v2")
    name = Path(own[1], f"gateprof-{tmp_path.name}").relative_to("/")
    folder = mount[1] / name
    if machine.run("mkdir", folder).status:
        pytest.skip(f"cannot make {folder}")
    yield name, folder
    machine.end_started()
    wait_until(lambda: machine.run("rmdir", folder).status == 0, "the cgroup to empty")


@kernel_only
@pytest.mark.guests("6.1")
@pytest.mark.alone
def test_one_cgroup(stat, workload, engine, crew, cgroup):
    name, folder = cgroup
    inside = crew(["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$1"', folder])
    release = workload("release", inside.pid, crew().pid)
    check_spans(stat(engine, f"-a -e page-faults -G {name} --in {crew.program}:touch", release), 60)


@kernel_only
def test_ctrl_c_gives_what_was_gathered_and_leaves_the_target(stat, machine, workload, engine):
    target = machine.start(workload("witness")).wait_for("started")
    running = stat.start(engine, f"--in branch -p {target.pid}")
    wait_until(lambda: "[uprobes" in machine.read(f"/proc/{target.pid}/maps"), "the first trap")
    machine.run("sleep 0.5")
    running.process.kill(signal.SIGINT)
    assert running.result().spans > 0
    target.kill(signal.SIGUSR1)
    assert "intact" in target.wait().check().stdout
