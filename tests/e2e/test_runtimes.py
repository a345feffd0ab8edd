"""Stacks through Python's, Node's and Java's frames, by the commands of docs/languages.md."""

import re
from pathlib import Path

import pytest
from harness.conda import conda_program

PAGE = (Path(__file__).parents[2] / "docs" / "languages.md").read_text()
# In each, `outer` calls `whirl`, which takes nearly all of the time.
PROGRAMS = {
    "app.py": "def whirl():\n  for i in range(4000000): pass\ndef outer(): whirl()\nouter()\n",
    "app.js": "function whirl() { let s = 0; for (let i = 0; i < 1e8; i++) s = s * 3 + i | 0;"
    " return s }\nfunction outer() { console.log(whirl()) }\nouter()\n",
    "App.java": "class App { static long whirl() { long s = 0;"
    " for (int i = 0; i < 100000000; i++) s = s * 31 + i; return s; }"
    " static void outer() { System.out.println(whirl()); }"
    " public static void main(String[] words) { outer(); } }\n",
}


@pytest.fixture
def stacks_of(gateprof, tmp_path):
    """Runs the page's command for a runtime, and gives the folded stacks and the warnings."""

    def run(runtime, program=None, flags=True):
        [words] = re.findall(rf"^gateprof record -g -- {runtime} (.*)$", PAGE, re.M)
        words = words.split() if flags else words.split()[-1:]
        gateprof("record -g --", [str(program or runtime), *words]).check()
        return gateprof("export --format folded").check().stdout, gateprof("report").check().stderr

    for name, source in PROGRAMS.items():
        (tmp_path / name).write_text(source)
    return run


def test_python(stacks_of):
    python = conda_program("python=3.12", "python3")
    stacks, warnings = stacks_of("python3", python)
    assert re.search(r"^_start;.*;py::outer:.*;py::whirl:", stacks, re.M)
    assert "-X perf" not in warnings
    assert "-X perf" in stacks_of("python3", python, flags=False)[1]


@pytest.mark.needs("tool:node")
def test_node(stacks_of):
    stacks, warnings = stacks_of("node")
    assert re.search(r"^_start;.*:\W?outer .*;\w+:\W?whirl ", stacks, re.M)
    assert "--perf-basic-prof" not in warnings
    assert "--perf-basic-prof" in stacks_of("node", flags=False)[1]


@pytest.mark.needs("tool:javac")
def test_java(stacks_of, machine, tmp_path):
    machine.run("javac App.java", cwd=tmp_path).check()
    stacks, warnings = stacks_of("java")
    assert re.search(r";JavaMain;.*;long App\.whirl\(\) ", stacks)
    assert "DumpPerfMapAtExit" not in warnings
    assert "DumpPerfMapAtExit" in stacks_of("java", flags=False)[1]
