"""Fixtures of the end-to-end tests; docs/testing.md is the manual."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import CPUS, GUESTS, SHARED
from harness.browser import Browser
from harness.guest import Guest
from harness.machine import Host
from harness.needs import cpu_of, guest_of, machines_for, meets
from harness.program import ENGINES, Gateprof, Stat
from harness.recording import Record
from harness.workload import Workloads

MACHINES = ("host", *GUESTS)


def pytest_addoption(parser):
    parser.addoption(
        "--rounds", type=int, default=240, help="how often the stress tests attach and leave"
    )
    parser.addoption(
        "--soft", action="store_true", help="run the engine 'inline' as 'inline-soft' in all tests"
    )
    parser.addoption("--long", action="store_true", help="run the long form of seeded trials")
    parser.addoption(
        "--machine",
        action="append",
        choices=MACHINES,
        help="run only the tests that belong on this machine; may be repeated",
    )


def pytest_configure(config):
    if config.getoption("soft"):
        Gateprof.soft_engines.add("inline")
    os.umask(0o022)
    os.environ["PATH"] += ":/usr/sbin:/sbin"


def marked(node, name):
    return [argument for marker in node.iter_markers(name) for argument in marker.args]


def engines_on(machine, engines):
    """Guests are there for the kernel's side, and the inline engine is for x86-64."""
    if machine == "host" or cpu_of(machine) or "kernel" not in engines:
        return engines
    return ["kernel"]


def machines_of(test):
    """A test that names CPUs runs on their models, and elsewhere only if it needs counters."""
    needs = marked(test, "needs")
    also = marked(test, "guests") or (GUESTS if test.get_closest_marker("guests") else ())
    machines = machines_for(needs, also) or ["host"]
    marker = test.get_closest_marker("cpus")
    if not marker:
        return machines
    models = [cpu if "+" in cpu else f"6.12+{cpu}" for cpu in marker.args or CPUS]
    return models + (machines if {"counters", "exact-counters"} & set(needs) else [])


def pytest_generate_tests(metafunc):
    """One test for each machine that it belongs on, and each engine that applies there."""
    if "machine" not in metafunc.fixturenames:
        return
    test = metafunc.definition
    marker = test.get_closest_marker("engines")
    engines = marker.args if marker else ENGINES
    if test.get_closest_marker("soft") and meets("host", "x86_64"):
        engines = (*engines, "inline-soft")
    with_engine = "engine" in metafunc.fixturenames
    cases = []
    for machine in machines_of(test):
        marks = [] if machine == "host" else [pytest.mark.xdist_group(guest_of(machine))]
        if with_engine:
            for engine in engines_on(machine, engines):
                cases.append(pytest.param(machine, engine, id=f"{machine}-{engine}", marks=marks))
        else:
            cases.append(pytest.param(machine, id=machine, marks=marks))
    names = "machine,engine" if with_engine else "machine"
    metafunc.parametrize(names, cases, indirect=["machine"])


def parameter(item, name, default=None):
    return item.callspec.params.get(name, default) if hasattr(item, "callspec") else default


def machine_of(item):
    return parameter(item, "machine", "host")


def pytest_collection_modifyitems(config, items):
    wanted = config.getoption("machine") or MACHINES
    unwanted = [item for item in items if guest_of(machine_of(item)) not in wanted]
    config.hook.pytest_deselected(items=unwanted)
    items[:] = [item for item in items if guest_of(machine_of(item)) in wanted]
    # Tests of one modelled CPU run together, since changing it takes a while.
    items.sort(key=lambda item: cpu_of(machine_of(item)) or "")


def pytest_runtest_setup(item):
    needs = marked(item, "needs") + (["root"] if parameter(item, "engine") == "kernel" else [])
    if unmet := [need for need in needs if not meets(machine_of(item), need)]:
        pytest.skip(f"needs {', '.join(unmet)}")


@pytest.fixture(scope="session")
def scratch():
    """A folder that every user and every guest can reach."""
    folder = Path(tempfile.mkdtemp(prefix="gateprof-test-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def tmp_path(scratch):
    """Replaces pytest's, which only its owner can enter."""
    folder = Path(tempfile.mkdtemp(prefix="test-", dir=scratch))
    folder.chmod(0o777)
    return folder


@pytest.fixture(scope="session")
def booted(scratch):
    """Gives the guest of a name, booting it if it is not up. A boot that fails is not repeated."""
    guests = {}

    def guest(name):
        assert guests.get(name, True), f"the guest {name} did not boot; see the first such error"
        if name not in guests or not guests[name].alive:
            guests[name] = None
            guests[name] = Guest(name, scratch)
        return guests[name]

    yield guest
    for each in filter(None, guests.values()):
        each.switch_off()


@contextlib.contextmanager
def turn_on_host(alone):
    """Every worker can open these two folders. Whoever waits holds the first, and so comes next."""
    tests = Path(__file__).parent
    queue, host = (os.open(tests / name, os.O_RDONLY) for name in ("harness", "e2e"))
    fcntl.flock(queue, fcntl.LOCK_EX)
    fcntl.flock(host, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
    os.close(queue)
    try:
        yield
    finally:
        os.close(host)


@pytest.fixture
def turn(request):
    on_host = machine_of(request.node) == "host"
    alone = request.node.get_closest_marker("alone")
    with turn_on_host(alone) if on_host else contextlib.nullcontext():
        yield


@pytest.fixture
def machine(request, scratch, booted, turn):
    """Where the test's commands run. What the test started ends with it."""
    if request.param == "host":
        machine = Host(scratch)
    else:
        machine = booted(guest_of(request.param))
        machine.model(cpu_of(request.param))
    yield machine
    machine.end_started()


@pytest.fixture
def gateprof(machine, tmp_path):
    return Gateprof(machine, tmp_path)


@pytest.fixture
def stat(gateprof):
    return Stat(gateprof)


@pytest.fixture
def record(gateprof):
    return Record(gateprof)


@pytest.fixture
def browser(machine, tmp_path):
    browser = Browser(machine, tmp_path / "profile")
    yield browser
    browser.close()


@pytest.fixture
def workload(machine, tmp_path):
    return Workloads(machine.arch, tmp_path, modelled=bool(machine.cpu))


@pytest.fixture
def shared():
    """The folder of public data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip(f"needs the public data in {SHARED}")
    return SHARED
