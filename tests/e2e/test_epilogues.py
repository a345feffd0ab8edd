"""The kernel engine catches a return at the jumps before it, which saves a single step."""

import pytest

# Of the 32 combinations of flags, those in which each jump is not taken.
NOT_TAKEN = {"be": 8, "a": 24, "le": 8, "g": 24}


@pytest.mark.engines("kernel")
@pytest.mark.needs("x86_64")
@pytest.mark.guests("6.1")
def test_every_way_into_an_epilogue_ends_the_span(stat, gateprof, workload, engine):
    flags = "--in taken_* --in falls_* -e page-faults"
    program = workload("epilogues")
    plan = gateprof("stat --dry-run", flags, "--", program, engine=engine).check()
    assert (plan.stdout + plan.stderr).count("emulated at") == 2 * 16 + 3
    gates = stat(engine, flags, program).gates
    assert len(gates) == 16 + 3
    for gate in gates:
        assert (gate.spans, gate.unclosed, gate.missed) == (32, 0, 0), gate.name
        faults = NOT_TAKEN.get(gate.name.split("_")[1], 16)
        assert gate.events["page-faults"].total == faults, gate.name
