"""Programs that look at their own return addresses, faults and code, while that is patched."""

import pytest

pytestmark = [pytest.mark.needs("x86_64")]


@pytest.fixture(params=["root", "user"])
def unharmed(request, machine, stat):
    """Runs a program bare and under --engine auto, compares the two, and gives the result."""
    unprivileged = request.param == "user"

    def run(options, program, status=0, **more):
        bare = machine.run(program, unprivileged=unprivileged, **more).check(status)
        result = stat("auto", options, program, status=status, unprivileged=unprivileged, **more)
        assert result.run.stdout == bare.stdout
        assert result.engine == "inline"
        return result

    return run


def counts(gate):
    return gate.spans, gate.unclosed, gate.missed


@pytest.mark.parametrize("flags", ["", "-no-pie -static-libgcc -static-libstdc++"])
def test_a_tail_call_keeps_its_return_address(unharmed, workload, flags):
    result = unharmed("--in relay --in look_up", workload("tail_calls", flags=f"-rdynamic {flags}"))
    assert [counts(gate) for gate in result.gates] == [(7, 5, 0), (1, 0, 0)]


def test_a_caller_is_patched_while_other_threads_run_it(unharmed, workload):
    gate = unharmed("--in relay", workload("tail_calls", flags="-rdynamic", threads=1))
    assert counts(gate) == (7 + 4 * 1000 * 50, 5, 0)


def test_a_return_to_generated_code_is_missed_and_marked(unharmed, workload):
    gate = unharmed("--in relay", workload("tail_calls", flags="-rdynamic", generated=1))
    assert counts(gate) == (7, 5, 3)
    assert "not seen to end" in gate.events["duration_time"].reason


def test_an_argument_that_names_a_program_does_not_choose_the_engine(unharmed, workload):
    """The other program has functions of the same names, and none of them can be patched."""
    other = workload.build("puppet", flags="-DUNPATCHABLE -fcf-protection=none")
    program = workload("puppet", "a:0", "faults:7", "ret:0", other)
    result = unharmed("--in a -e page-faults", program)
    assert (result.spans, result.events["page-faults"].total) == (1, 7)


def test_one_unpatchable_function_leaves_the_others_inline(unharmed, workload):
    result = unharmed("--in twice --in too_short", workload("awkward"))
    assert [counts(gate) for gate in result.gates] == [(20, 0, 0), (10, 0, 0)]
    assert result.gate("twice").events["page-faults"].total == 0


def test_one_unpatchable_match_of_a_glob_leaves_the_others_inline(unharmed, workload):
    result = unharmed("--in t[ow][oi][_c]*", workload("awkward"))
    assert result.gate("twice").spans == 20
    assert "shorter than a jump" in result.gate("too_short").events["duration_time"].reason
