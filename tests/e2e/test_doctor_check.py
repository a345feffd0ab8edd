"""`doctor --check`: it must hold where counters count, and fail where they do not."""

import re

import pytest

SOFTWARE = ["duration", "page faults", "context switches"]


def outcomes(run):
    """By engine, and then by check."""
    sections = re.findall(r"^(\w+) engine\n((?:  .*\n)+)", run.stdout, re.M)
    line = r"^  (.+?) +(held|FAILED|skipped) "
    return {engine: dict(re.findall(line, lines, re.M)) for engine, lines in sections}


@pytest.mark.needs("x86_64")
def test_a_stripped_gateprof_checks_itself_without_privilege(gateprof, machine, tmp_path):
    machine.run("strip -o", tmp_path / "gateprof", gateprof.path).check()
    found = outcomes(machine.run(tmp_path / "gateprof", "doctor --check", unprivileged=True))
    assert [found["inline"][check] for check in SOFTWARE] == ["held"] * 3
    assert found["kernel"] == {"all": "skipped"}


@pytest.mark.needs("root", "arm64", "exact-counters")
def test_the_checks_hold_on_counters_that_count(gateprof):
    found = outcomes(gateprof("doctor --check", timeout=300))["kernel"]
    counted = ["page faults", "instructions", "short threads", "default events", "shared counters"]
    assert {check: found[check] for check in counted} == dict.fromkeys(counted, "held")


@pytest.mark.cpus("zen")
@pytest.mark.engines("auto")
def test_a_counter_that_counts_nothing_fails(gateprof, engine):
    """The modelled counters move only when a program tells them to."""
    found = outcomes(gateprof("doctor --check", timeout=300).check(1))
    for checks in found["inline"], found["kernel"]:
        assert (checks["page faults"], checks["instructions"]) == ("held", "FAILED")
