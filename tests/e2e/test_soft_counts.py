"""soft-instructions and soft-branches, against single-stepping and against counting by hand."""

import os
import re

import pytest

from harness import ROOT
from harness.program import parse_json

pytestmark = [pytest.mark.needs("x86_64"), pytest.mark.engines("inline-user")]
EVENTS = "-e soft-instructions,soft-branches"
# Large libraries are mapped in an order that varies, and with it the unwinder's search for them.
FLAGS = "-no-pie -fnon-call-exceptions -static-libstdc++ -static-libgcc"
BY_HAND = (18, 7)
STEPPED = """libraries vdso tail_call by_hand exceptions signals thrown_from_handler written
    rewritten""".split()


def counts(row):
    values = [row.events[name] for name in ("soft-instructions", "soft-branches")]
    assert [value.get("reason") for value in values] == [None, None]
    return tuple(value.total for value in values)


@pytest.fixture
def soft(machine, stat, engine, workload):
    """Counts in a function of soft.cc, and checks that the program did what it does alone."""

    def run(function, options=None, flags=FLAGS, **parameters):
        program = workload("soft", function, flags=flags, **parameters)
        result = stat(engine, f"{options or '--in ' + function} {EVENTS}", program)
        assert result.run.stdout == machine.run(program).check().stdout
        return result

    return run


@pytest.mark.parametrize("function", STEPPED)
def test_the_counts_are_those_of_single_stepping(machine, workload, soft, function):
    program = workload("soft", function, flags=FLAGS)
    symbols = machine.run("nm", program[:1]).check().stdout
    address = re.search(rf"^(\w+) T {function}$", symbols, re.M)[1]
    stepped = machine.run(workload("stepper", address), program).check().stderr.split()[-3:]
    result = soft(function)
    assert [result.spans, *counts(result)] == [int(number) for number in stepped]


@pytest.mark.parametrize("flags", [FLAGS, "-static"])
def test_a_repeated_instruction_counts_once(soft, flags):
    per_span = soft("by_hand", flags=flags).events["soft-instructions"].per_span
    assert (per_span.min, per_span.max) == (BY_HAND[0], BY_HAND[0])


def test_instructions_are_decoded_as_zydis_does(machine, workload):
    assert int(machine.run(workload("decoders", flags="-lZydis")).check().stdout) > 500_000


def test_other_gates_change_no_count(soft):
    alone = counts(soft("spin"))
    both = soft("spin", "--in spin --in libraries")
    assert counts(both.gate("spin")) == alone
    rest = counts(soft("spin", "--in spin --not-in libraries"))
    assert tuple(map(sum, zip(rest, counts(both.gate("libraries"))))) == alone


def test_a_timer_adds_only_its_handler(soft):
    quiet = counts(soft("spin", timer=0))
    # A signal that happens to arrive during a probe marks the count.
    runs = (soft("spin", timer=300) for _ in range(30))
    result = next(run for run in runs if not run.events["soft-instructions"].get("reason"))
    handled = int(re.search(r"handled (\d+)", result.run.stderr)[1])
    instructions, branches = (now - before for now, before in zip(counts(result), quiet))
    # The handler adds and returns, and the restorer loads a number and makes its system call.
    assert 0 < branches <= handled and instructions == 4 * branches


def test_threads_and_children_count_for_themselves(soft):
    gate = soft("tasks", "--in tasks --in by_hand").gate("by_hand")
    assert (gate.spans, *counts(gate)) == (6, 6 * BY_HAND[0], 6 * BY_HAND[1])


def test_a_process_that_is_counting_outlives_gateprof(machine, stat, engine, workload, tmp_path):
    (program,) = workload("soft", flags=FLAGS)
    wait = "until grep -qs {} out; do sleep 0.01; done"
    script = f"({program} lingering; echo status $?) > out 2>&1 & " + wait.format("in")
    stat(engine, f"--in lingering {EVENTS}", ["sh", "-c", script])
    machine.run(["sh", "-c", wait.format("status")], cwd=tmp_path).check()
    assert (tmp_path / "out").read_text().endswith("status 0\n")


def test_options_choose_and_split_spans(soft):
    result = soft("by_hand", "--in by_hand --if arg0>0 --by arg0 --top 1")
    assert counts(result) == (2 * BY_HAND[0], 2 * BY_HAND[1])
    assert [counts(part) for part in result.by] == [BY_HAND, BY_HAND]
    assert result.top[0].events["soft-instructions"] == BY_HAND[0]


@pytest.mark.parametrize("options", ["--context task,softirq", "--context task --by context"])
def test_all_that_is_counted_runs_in_the_task(soft, options):
    result = soft("by_hand", f"--in by_hand {options}")
    assert counts(result) == (3 * BY_HAND[0], 3 * BY_HAND[1])
    rows = [("task", counts(result))] if "--by" in options else []
    assert [(part.key.context, counts(part)) for part in result.by] == rows


def test_a_span_counts_for_the_cpu_on_which_it_opened(stat, engine, workload):
    cpu = max(os.sched_getaffinity(0))
    program = workload("soft", "by_hand", flags=FLAGS)
    result = stat(engine, f"--in by_hand --by cpu {EVENTS}", f"taskset -c {cpu}", program)
    assert [(part.key.cpu, counts(part)) for part in result.by] == [(cpu, counts(result))]


@pytest.mark.parametrize("command", ["stat", "tree"])
def test_a_budget_scales_up_from_the_spans_that_it_counted(gateprof, workload, tmp_path, command):
    def measure(options, spans):
        target = workload("call_flows", "mixture", flags="-Wl,-z,now", rounds=100, spans=spans)
        gateprof(f"{command} --json -o r.json --in mixture {options} {EVENTS} --", target).check()
        return parse_json((tmp_path / "r.json").read_text()).gates[0]

    each = counts(measure("", 1))[0]
    gate = measure("--budget 1%", 50_000)
    value = gate.events["soft-instructions"]
    assert gate.spans == 50_000 and "--budget" in value.reason
    assert ("tree" in gate) == (command == "tree")
    # A slow machine may have no credit for more than the first few spans.
    if value.get("histogram") and sum(bucket[1] for bucket in value.histogram.buckets) >= 8:
        assert (value.per_span.min, value.per_span.max) == (each, each)
        assert value.total == 50_000 * each
        if command == "tree":
            assert gate.tree.events["soft-instructions"].total == pytest.approx(value.total)


def test_what_is_not_exact_is_marked(soft):
    events = soft("far_return").events
    assert "could not be followed" in events["soft-instructions"].reason
    assert "counting in software" in events["duration_time"].reason


@pytest.mark.parametrize(
    "command, cause",
    [
        ("stat -e soft-instructions -- true", "only inside gates"),
        ("stat -e soft-instructions:k --in malloc -- true", "counts user code"),
        ("stat -e soft-branches --engine kernel --in malloc -- true", "kernel engine cannot"),
        ("record -e soft-branches --in malloc -- true", "only by stat and tree"),
        ("stat -e soft-branches --context hardirq --in malloc -- true", "runs in an interrupt"),
        ("tree -e soft-branches --scope process --in malloc -- true", "--key and --work"),
    ],
)
def test_refusals(gateprof, command, cause):
    assert cause in gateprof(command).check(125).stderr


def test_diff_warns_where_libraries_may_choose_other_code(gateprof, workload):
    program = workload("soft", "by_hand", flags=FLAGS)
    for name, tunables in ("old", ""), ("new", "glibc.cpu.hwcaps=-AVX2"):
        options = f"stat --json -o {name}.json --in by_hand {EVENTS} --"
        gateprof(options, program, env={"GLIBC_TUNABLES": tunables}).check()
    assert "different code" in gateprof("diff old.json new.json").check().stdout
    assert "warning" not in gateprof("diff old.json old.json").check().stdout


def test_diff_warns_where_a_library_is_another_build(gateprof, workload, tmp_path):
    for name, build in ("old", "11111111"), ("new", "22222222"):
        flags = f"-DLIBRARY -shared -Wl,-soname,libconstant.so,--build-id=0x{build}"
        library = workload.build("changing_code", flags=flags, output="libconstant.so")
        options = f"stat --json -o {name}.json --in call {EVENTS} --"
        gateprof(options, workload("changing_code", "file"), env={"LIBRARY": library}).check()
    warnings = parse_json(gateprof("diff --json old.json new.json").check().stdout).warnings
    assert [warning for warning in warnings if "builds" in warning] == [
        "the builds of libconstant.so differ, which changes soft counts: 11111111, then 22222222"
    ]


def test_a_keyed_span_has_the_counts_of_its_work(stat, engine, workload):
    keyed = "--on enqueue --off job_done --key arg0 --off-key arg1 --work run_job"
    program = workload("jobs", flags="-Wl,-z,now")
    # The first call only warms up, and belongs to no job.
    expected = counts(stat(engine, f"--in run_job --skip 1 {EVENTS}", program))
    assert counts(stat(engine, f"{keyed} {EVENTS}", program)) == expected


def test_a_budget_scales_keyed_spans_up_from_those_that_it_counted(stat, engine, workload):
    keyed = "--on enqueue --off job_done --key arg0 --off-key arg1 --work run_job --budget 0.1%"
    gate = stat(engine, f"{keyed} {EVENTS}", workload("jobs", flags="-Wl,-z,now"))
    value = gate.events["soft-instructions"]
    assert gate.spans == 70
    if value.total is None:
        pytest.skip("this machine is too slow for the budget to cover any span")
    assert value.per_span.min <= value.total / gate.spans <= value.per_span.max


def test_a_missing_counter_names_the_soft_events(gateprof):
    said = gateprof("stat -e instructions --in libc.so.6:exit -- true").stderr
    if "no hardware counters" not in said:
        pytest.skip("needs a machine without counters")
    assert "soft-instructions" in said


@pytest.mark.parametrize("extra, status", [(0, 0), (1, 1)])
def test_the_ci_job_of_the_page(machine, tmp_path, extra, status):
    """A call takes a little over 600 instructions, so one more is 0.16%."""
    page = (ROOT / "docs" / "soft-counts.md").read_text()
    (tmp_path / "job.sh").write_text(re.search(r"```sh\n(#!/bin/sh.*?)```", page, re.S)[1])
    (tmp_path / "Makefile").write_text("bench: bench.c\n\tcc -O2 -o bench bench.c\n")
    commit = "git add Makefile bench.c; git -c user.name=t -c user.email=t@t commit -qm t"
    for nops in 600, 600 + extra:
        (tmp_path / "bench.c").write_text(
            f'__attribute__((noipa)) void parse(void) {{ asm(".rept {nops}; nop; .endr"); }}\n'
            "int main(void) { parse(); parse(); }\n"
        )
        machine.run(["sh", "-ec", f"git init -q; {commit} --allow-empty"], cwd=tmp_path).check()
    env = {"PATH": f"{machine.build}:{os.environ['PATH']}"}
    machine.run("sh job.sh HEAD~", cwd=tmp_path, env=env).check(status)
    report = (tmp_path / "report.md").read_text()
    assert ("FAILED" if status else "passed") in report
    assert "soft-instructions" in report and "duration_time" not in report
    assert ("| parse | 601 | 602 | +1 |" in report) == bool(status)


@pytest.mark.parametrize("command", ["stat", "tree", "stat -r 3"])
def test_diff_counts_spans_that_are_cut_short(gateprof, workload, command):
    for name, nops in ("old", 2000), ("new", 2004):
        program = workload("cut_short", flags=f"-DNOPS={nops} -Wl,-z,now")
        options = f"{command} --json -o {name}.json --in main --in attempt {EVENTS} --"
        gateprof(options, program).check()
    done = gateprof("diff --json --fail-above soft-instructions=0% old.json new.json").check(1)
    rises = {
        failure.split(":")[0]: [int(n.replace(",", "")) for n in found.groups()]
        for failure in parse_json(done.stdout).failures
        if (found := re.search(r"from ([\d,]+) to ([\d,]+),", failure))
    }
    # main() exits, and five of its ten attempts run the nops and jump out.
    assert {gate: new - old for gate, (old, new) in rises.items()} == {"main": 20, "attempt": 2}
    assert ("gained by fail (+2)" in done.stdout) == (command == "tree")


def test_diff_gives_the_commands_that_name_the_functions(gateprof, workload):
    for name, nops in ("old", 2000), ("new", 2004):
        program = workload("cut_short", flags=f"-DNOPS={nops} -Wl,-z,now")
        options = f"stat --json -o {name}.json --in attempt --name 'a try' --skip 2 {EVENTS} --"
        gateprof(options, program).check()
    compare = "diff --json --fail-above soft-instructions=0% old.json new.json"
    first = parse_json(gateprof(compare).check(1).stdout)
    (rise,) = first.failures
    table = gateprof(compare.replace("--json", "")).check(1).stdout
    assert re.findall(r"^ +(gateprof tree .*)", table, re.M) == first.commands
    for command in first.commands:
        gateprof(command.removeprefix("gateprof ")).check()
    (failure,) = parse_json(gateprof(compare).check(1).stdout).failures
    assert failure == f"{rise}; gained by fail (+2)"


def test_a_rise_just_above_its_limit_does_not_read_as_equal_to_it(gateprof, workload):
    for name, nops in ("old", 9999), ("new", 10010):
        program = workload("cut_short", flags=f"-DNOPS={nops} -Wl,-z,now")
        gateprof(f"stat --json -o {name}.json --in fail {EVENTS} --", program).check()
    done = gateprof("diff --json --fail-above soft-instructions=0.1% old.json new.json").check(1)
    assert "+0.11%, above the limit of 0.1%" in done.stdout
