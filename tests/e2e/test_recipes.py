"""The commands of docs/recipes.md run, and both their output and the page's say what is true."""

import re
from typing import NamedTuple
from xml.etree import ElementTree

import pytest

from harness import ROOT

RECIPE = re.compile(r"^## ([^\n]+)\n\n```sh\n(.*?)```\n\n```text\n(.*?)```", re.M | re.S)
PAGE = (ROOT / "docs" / "recipes.md").read_text()
NEEDS_ROOT = re.compile(r"syscall:|usdt:|--by context| -p ")
NANOSECONDS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9}

# orders.sql has 8 statements that return no row, and two that return 20,000 and 3 and then end.
STEPS = 20_003 + 10
LOAD, INDEX, SORT = 7, 8, 20_010


class Recipe(NamedTuple):
    question: str
    commands: str
    shown: str


RECIPES = [Recipe(*found) for found in RECIPE.findall(PAGE)]
CHECKS = {}


def answers(question):
    return lambda check: CHECKS.setdefault(question, check)


def number(text):
    digits, unit = re.fullmatch(r"([\d,.]+)([a-z]*)", text).groups()
    return float(digits.replace(",", "")) * NANOSECONDS.get(unit, 1)


def find(pattern, output):
    found = re.search(pattern, output, re.M)
    assert found, f"no {pattern!r} in\n{output}"
    return found[1]


def row(name, output):
    """The cells of the first row of that name."""
    return find(rf"^ +{re.escape(name)}  +(.*)", output).split()


def spans(output):
    return number(find(r" ([\d,]+) spans", output))


@answers("What does each call cost?")
def each_call(output):
    assert spans(output) == STEPS
    total, _, _, p50, *_, most = row("page-faults", output)
    assert number(p50) == 0 and number(total) > number(most) > 500


@answers("Which calls were the slow ones?")
def slow_calls(output):
    listed = re.findall(r"^ +#(\d+) ", output, re.M)
    # On a busy machine, a quick call that is preempted can displace one of the three.
    assert len(listed) == 3 and len({LOAD, INDEX, SORT} & set(map(int, listed))) >= 2


@answers("What arguments did the slow calls have?")
def arguments(output):
    assert find(r"#1 .*str\(arg1\)=(.*)", output) == "SELECT 1"
    assert find(r"#2 .*str\(arg1\)=(.*)", output) == "CREATE TABLE t (a)"


@answers("Which of a family of functions are called, and how often?")
def family(output):
    assert number(row("sqlite3_column_type", output)[0]) == 20_000 * 5


@answers("How long does a function wait for the disk?")
def disk(output):
    # Each of the seven statements that write syncs the journal and the database.
    assert spans(output) >= 7 * 2
    assert number(row("off-CPU time", output)[0]) <= number(row("duration_time", output)[0])


@answers("Which files does a program look for and not find?")
def missing_files(output):
    assert '"/usr/bin/pyvenv.cfg"' in output
    assert "libc.so.6" not in output


@answers("How long are the garbage collector's pauses?")
def pauses(output):
    # A young collection comes every 700 new objects, and about one in twelve is an older one.
    young, middle = (number(row(generation, output)[0]) for generation in ("0x0", "0x1"))
    assert young + middle >= 100_000 // 701 - 2
    assert 9 <= young / middle <= 13


@answers("How much of a process's time is really the network stack?")
def network(output):
    assert number(row("task", output)[-1]) == 0
    assert number(row("softirq", output)[-1]) >= 20_000


@answers("What is a running process doing?")
def running(output):
    assert spans(output) == 20
    assert number(row("duration_time", output)[2]) >= 9.9e6
    assert number(row("context-switches", output)[3]) == 1


@answers("Where do the slow calls spend their time?")
def slow_profile(output):
    assert number(find(r"([\d,]+)  sqlite3VdbeExec ", output)) > 10


@answers("Which code touches new memory?")
def new_memory(output):
    samples = number(find(r"page-faults: ([\d,]+) samples", output))
    assert samples == number(find(r"counted exactly: ([\d,]+)", output)) > 3000
    assert "malloc" in output


@answers("How do I get a flame graph of one function?")
def flame_graph(output):
    assert spans(output) == STEPS


@answers("Did a change make a function worse?")
def regression(output):
    assert "failed: sqlite3_step: page-faults" in output
    assert find(r"^exit status (\d+)", output) == "1"


def cases():
    for recipe in RECIPES:
        root = ["root"] if NEEDS_ROOT.search(recipe.commands) else []
        needs = pytest.mark.needs("tool:sqlite3", *root)
        yield pytest.param(recipe, id=CHECKS[recipe.question].__name__, marks=needs)


def test_every_section_is_a_recipe_with_a_check():
    assert re.findall(r"^## (.*)", PAGE, re.M) == [each.question for each in RECIPES] == [*CHECKS]


@pytest.mark.parametrize("recipe", cases())
def test_recipe(recipe, machine, tmp_path):
    CHECKS[recipe.question](recipe.shown)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    env = {"PATH": f"{machine.build}:/usr/bin:/bin", "LC_ALL": "C.UTF-8"}
    script = f"exec 2>&1\n{recipe.commands}"
    run = machine.run(["bash", "-ec", script], cwd=tmp_path, env=env)
    assert run.status == 0, run.stdout
    CHECKS[recipe.question](run.stdout)
    for picture in re.findall(r"-o (\S+\.svg)", recipe.commands):
        drawing = ElementTree.parse(tmp_path / picture).getroot()
        assert "sqlite3VdbeExec" in "".join(drawing.itertext())
