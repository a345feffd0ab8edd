"""What is shown, compared and explained of a stored tree whose every number was chosen here."""

import contextlib
import json
import re

import pytest
from harness.program import parse_json
from harness.terminal import Terminal
from harness.trees import at, calls_in_order

HOSTILE = "</script><b>&\"\x1b[2J|"
SOFT = "soft-instructions"


def node(name, calls, self_ns, *children, soft=0, **more):
    events = {"duration_time": {"self": self_ns}, SOFT: {"self": soft}}
    return dict(name=name, object="/app", calls=calls, events=events, children=children, **more)


def total(tree, event):
    return tree["events"][event]["self"] + sum(total(child, event) for child in tree["children"])


def kept_span(number, duration_ns, calls, lost=0, **show):
    """Each call is (depth, name, start, duration)."""
    names = sorted({call[1] for call in calls})
    return {
        "span": number,
        "pid": 7,
        "tid": 8,
        "time": number * 10**9,
        "events": {"duration_time": duration_ns},
        "show": show,
        "calls": {
            "duration_ns": duration_ns,
            "lost": lost,
            "functions": [{"name": name, "object": "/app"} for name in names],
            "order": [[names.index(name), depth, *times] for depth, name, *times in calls],
        },
    }


@pytest.fixture
def store(tmp_path):
    def write(file, tree, *top, **more):
        events = {event: {"total": total(tree, event)} for event in ("duration_time", SOFT)}
        events["duration_time"]["unit"] = "ns"
        gate = dict(name=tree["name"], spans=tree["calls"], events=events, tree=tree, top=top)
        document = {"schema": 1, "whole": {"events": {}}, "gates": [gate | more]}
        (tmp_path / file).write_text(json.dumps(document))

    return write


# A typical span takes 3 us: two calls of compare, and one of flush. In the slow one, lookup calls
# compare 500 times, and flush takes 250 us.
SLOW_CALLS = [
    (1, "lookup", 0, 500_000),
    *((2, "compare", 1000 * i, 1000) for i in range(500)),
    (1, "flush", 500_000, 250_000),
    (2, HOSTILE, 500_000, 100),
]


def handle(extra=0):
    compare = node("compare", 698, 698_000, soft=698 * (100 + extra))
    flush = node("flush", 100, 99_000 + 249_900, node(HOSTILE, 1, 100), soft=5000)
    return node("handle", 100, 0, node("lookup", 100, 0, compare, soft=900), flush)


@pytest.fixture
def stored(store):
    store("tree.json", handle(), kept_span(7, 750_000, SLOW_CALLS, arg0="0x7"))


def test_kept_spans_are_merged_whole(gateprof, store, stored):
    store("other.json", handle(), kept_span(9, 800_000, SLOW_CALLS, lost=12), kept_span(3, 5, []))
    merged = parse_json(gateprof("merge tree.json other.json").check().stdout).gates[0]
    assert [(span.span, span.calls.overran) for span in merged.top] == [(9, True), (7, False)]
    assert all(calls_in_order(span) == SLOW_CALLS for span in merged.top)
    assert at(merged.tree, "lookup > compare").calls == 2 * 698
    table = gateprof("merge --table other.json").check().stdout
    assert "overran" in table and "12 calls" in table


def test_a_kept_span_fits_a_screen(gateprof, stored):
    table = gateprof("merge --table tree.json").check().stdout
    assert re.search(r"handle arg0=0x7 .*#7, 750us, 503 calls", table)
    rows = re.findall(r"^  ( *\w+) +(\d+) +(\S+) +(\S+)$", table.split("in order")[1], re.M)
    assert rows == [
        ("lookup", "1", "0", "500us"),
        ("  compare", "500", "0", "500us"),
        ("flush", "1", "500us", "250us"),
    ]
    assert "\x1b" not in table


@pytest.mark.parametrize("rows", [24, 60])
def test_a_tree_fits_its_terminal(gateprof, store, rows):
    callees = [node(f"callee_{i}", 1, 1000 * i) for i in range(1, 100)]
    store("wide.json", node("handle", 1, 0, *callees))
    command = gateprof.path, "merge --table wide.json"
    with contextlib.closing(Terminal(*command, rows=rows, cwd=gateprof.cwd)) as terminal:
        assert terminal.wait() == 0
    assert re.search(r"^handle +1 ", terminal.text, re.M) and " more " in terminal.text
    assert terminal.text.count("callee_") >= rows - 8


def test_the_deepest_short_name_keeps_its_branch(gateprof, store):
    for depth in range(1, 11):
        tree = node("f", 1, 1000)
        for _ in range(depth):
            tree = node("g", 1, 1000, tree)
        store("deep.json", tree)
        assert re.search(r"[└`][─-]? ?f ", gateprof("merge --table deep.json").check().stdout)


def test_a_budget_names_what_it_went_on(gateprof, store):
    store("budget.json", handle(), followed_share=0.25)
    table = " ".join(gateprof("merge --table budget.json").check().stdout.split())
    assert re.search(r"25\S* of the time; it went most on compare \(77.6% of the calls\)", table)


def test_a_pages_heading_has_the_mark_of_its_time(gateprof, store):
    time = {"total": 2_000_000, "unit": "ns", "estimated": True, "reason": "it is a guess"}
    store("marked.json", handle(), events={"duration_time": time, SOFT: {"total": 0}})
    assert "100 spans, ~2.00ms" in gateprof("export -f html marked.json").check().stdout


def test_the_trace_has_a_slice_for_each_call(gateprof, stored):
    root, *calls = parse_json(gateprof("export -f trace tree.json").check().stdout).traceEvents
    assert (root.name, root.ts, root.dur, root.tid) == ("handle arg0=0x7", 7e6, 750, 8)
    assert [(call.name, round(1000 * (call.ts - root.ts)), 1000 * call.dur) for call in calls] == [
        call[1:] for call in SLOW_CALLS
    ]


@pytest.mark.parametrize("order", [[[0, 2, 0, 1]], [[1, 1, 0, 1]], [[0, 0, 0, 1]], [[0, 1, -1, 1]]])
def test_calls_that_cannot_have_happened_are_refused(gateprof, store, order):
    span = kept_span(1, 5, [(1, "leaf", 0, 1)])
    span["calls"]["order"] = order
    store("bad.json", handle(), span)
    assert "'order'" in gateprof("export -f trace bad.json").check(125).stderr


def test_system_calls_survive_a_merge(gateprof, store):
    store("tree.json", node("handle", 1, 5, node("syscall:read", 3, 30, system_call=True)))
    root = parse_json(gateprof("merge tree.json tree.json").check().stdout).gates[0].tree
    assert at(root, "syscall:read").system_call and at(root, "syscall:read").calls == 6


def test_a_call_is_the_same_path_when_it_is_inlined(gateprof, store):
    store("old.json", node("handle", 1, 5, node("parse", 3, 30)))
    store("new.json", node("handle", 1, 5, node("parse", 3, 30, inlined=True)))
    gateprof("diff --fail-above calls=0% old.json new.json").check()
    assert "parse (inlined)" in gateprof("merge --table new.json").check().stdout


def test_diff_names_the_functions_that_gained_instructions(gateprof, store, stored):
    store("new.json", handle(extra=1))
    diff = f"diff --fail-above {SOFT}=0.1% tree.json new.json"
    (gain,) = parse_json(gateprof(diff, "--json").check(1).stdout).functions
    assert (gain.function, gain.difference) == ("compare", pytest.approx(6.98))
    table = " ".join(gateprof(diff).check(1).stdout.split())
    assert "gained by compare (+6.98)" in table and "compare 698 705 +6.98 6.98" in table
    assert "| compare | 698 | 705 |" in gateprof(diff, "--markdown").check(1).stdout
    assert parse_json(gateprof("diff --json tree.json tree.json").check().stdout).functions == []


def test_a_diff_of_many_paths_fits_a_screen(gateprof, store):
    for file, calls in ("old.json", 1), ("new.json", 2):
        callees = (node(f"f{i}", calls * i, 10, soft=calls * i) for i in range(1, 1000))
        store(file, node("handle", 1, 5, *callees))
    table = gateprof("diff --fail-above calls=0% old.json new.json").check(1).stdout
    assert "handle > f999" in table and "991 more of the trees' paths" in table
    assert len(table.splitlines()) < 160 and "failed: 959 more" in table


def test_why_tells_more_calls_from_slower_calls(gateprof, stored):
    why = "why --slower-than 100us -i tree.json"
    answer = parse_json(gateprof(why, "--json").check().stdout)
    assert (answer.typical.mean_ns, answer.slow.mean_ns) == (3000, 750_000)
    causes = answer.causes
    assert [(c.stack[0], c.what, c.extra_ns, c.typical.calls, c.slow.calls) for c in causes] == [
        ("compare", "more calls", 498_000, 2, 500),
        ("flush", "slower calls", 249_000, 1, 1),
    ]
    assert re.search(r"lookup > compare +more calls +2 to 500", gateprof(why).check().stdout)


def test_why_bounds_the_calls_that_a_ring_lost(gateprof, store):
    """The other spans make 396 calls in 297 us, so the rest of compare's are not theirs."""
    store("tree.json", handle(), kept_span(7, 750_000, SLOW_CALLS[-2:], lost=501))
    answer = parse_json(gateprof("why --json --slower-than 100us -i tree.json").check().stdout)
    (cause,) = answer.causes
    assert (cause.stack[0], cause.what, cause.slow.calls) == ("compare", "more calls", 698 - 396)
    assert cause.estimated and "overran" in answer.notes[0]


@pytest.mark.parametrize("gate", ["", "--on main --off exit --key arg0"])
def test_why_refuses_a_tree_of_what_has_no_spans_on_a_thread(gateprof, gate):
    assert "--tree" in gateprof("why --tree", gate, "-- true").check(125).stderr


@pytest.mark.needs("tool:chromedriver")
def test_chromium_unfolds_and_searches_the_tree(gateprof, store, browser, tmp_path):
    crowd = (node(f"f{i}", 1, 1000 - i) for i in range(40))
    small = node("small", 1, 1, node("inner", 1, 1, node(HOSTILE, 1, 1)))
    store("tree.json", node("handle", 1, 5, *crowd, small), kept_span(7, 750_000, SLOW_CALLS))
    gateprof("export -o page.html tree.json").check()
    browser.open(tmp_path / "page.html")
    names = ".calls:not(.timeline) [data-depth] th"
    assert browser.texts(names)[-2:] == ["f39", "small"]
    assert browser.texts(".timeline [data-depth] th") == ["lookup", "compare", "flush"]
    browser.click(browser.evaluate(f"[...document.querySelectorAll('{names}')].at(-3)"))
    assert browser.texts(names)[-2:] == ["small", "inner"]
    browser.press("/<b>")
    *callers, match = browser.texts(names)
    assert callers == ["handle", "small", "inner"] and match.startswith("</script><b>&")
    assert browser.evaluate("document.querySelectorAll('b, script, [src], [href]').length") == 1
    assert browser.errors() == []


@pytest.mark.needs("x86_64")
def test_a_measured_span_reaches_the_table_and_the_trace(gateprof, workload):
    program = workload("uneven", spans=8, more=50)
    flags = "--in handle --if 'arg0 == 7' --show arg0 --top 1"
    gateprof("tree --json -o tree.json", flags, "--", program).check()
    slices = parse_json(gateprof("export -f trace tree.json").check().stdout).traceEvents
    names = [each.name for each in slices]
    assert names == ["handle arg0=0x7", "lookup", *50 * ["compare"], "flush"]
    table = gateprof("tree --min 0%", flags, "--", program).check().stderr
    assert len(re.findall(r"^    compare +1 ", table.split("in order")[1], re.M)) == 50


@pytest.mark.needs("x86_64")
def test_why_counts_the_calls_of_a_command(gateprof, workload):
    """Only a stall of 200 ms could make another span slow, and none can hide the extra calls."""
    program = workload("uneven", spans=8, more=300_000, doze_us=200_000)
    run = gateprof("why --tree --json --in handle --slower-than 200ms --", program).check()
    answer = parse_json(run.stderr)
    (cause,) = [cause for cause in answer.causes if cause.stack[0] == "compare"]
    assert cause.what.startswith("more") and cause.typical.calls == 2
    assert cause.slow.calls * answer.slow.spans == pytest.approx(299_998 + 2 * answer.slow.spans)
