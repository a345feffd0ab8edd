"""Stacks unwound from gateprof's own recordings, on each architecture."""

import pytest
from harness.program import parse_json

pytestmark = [pytest.mark.needs("root"), pytest.mark.guests("arm64")]

CALLERS = {
    "faults=100": ["leaf", "middle", "outer", "main", "_start"],
    "signal=1": ["leaf", "handler", "signalled", "main", "_start"],
}


@pytest.mark.parametrize("parameter", CALLERS)
def test_stacks_without_frame_pointers_are_whole(gateprof, workload, parameter):
    program = workload("stacks", parameter, flags="-fomit-frame-pointer")
    flags = "-e page-faults:u -c 1 --call-graph dwarf,16384 -m 1024"
    gateprof("record", flags, "--", program).check()
    samples = map(parse_json, gateprof("script --json").check().stdout.splitlines())
    stacks = [sample.stack for sample in samples if sample.symbol == "leaf"]
    assert len(stacks) == 100
    for stack in stacks:
        assert [name for name in stack if name in CALLERS[parameter]] == CALLERS[parameter]
