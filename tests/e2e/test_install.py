"""The manual pages, completions and Debian packaging."""

import os
import re

import pytest

from harness import ROOT
from harness.installed import commands, flags_of, installed_tree, output
from harness.terminal import Terminal

SHELLS = {
    "bash": (
        "bash --noprofile --norc -i",
        "PS1='ready> '; . /usr/share/bash-completion/bash_completion; . {bash}; "
        """bind -x '"\\C-t": printf "%s\\n" "<$READLINE_LINE>"'""",
    ),
    "zsh": (
        "zsh -f -i",
        "PS1='ready> '; bindkey -e; fpath=({zsh} $fpath); autoload compinit; compinit -u -D; "
        """show() {{ zle -M "<$BUFFER>" }}; zle -N show; bindkey '^T' show""",
    ),
}

# What is typed, with the cursor at |, and the line after one Tab.
COMPLETIONS = [
    ("rep|", "report"),
    ("stat --slow|", "stat --slower-than"),
    ("diff --mark|", "diff --markdown"),
    ("list events --na|", "list events --names"),
    ("list poi|", "list points"),
    ("stat -e minor-f|", "stat -e minor-faults"),
    ("stat -e cs,minor-f|", "stat -e cs,minor-faults"),
    ("stat --engine=inl|", "stat --engine=inline"),
    ("stat -M cache,topd|", "stat -M cache,topdown"),
    ("report --sort comm,vari|", "report --sort comm,variable"),
    ("stat --in touc| -- sh -c './app 1'", "stat --in touch -- sh -c './app 1'"),
    ("export -f flame|", "export -f flamegraph"),
    ("stat --in sqlite3_wal_autoch| -- sqlite3", "stat --in sqlite3_wal_autocheckpoint -- sqlite3"),
    ("record -g --in=touc| ./app", "record -g --in=touch ./app"),
    ("stat --in touc| -- taskset -c 0 ./app", "stat --in touch -- taskset -c 0 ./app"),
    ("stat --in libc:posix_memal|", "stat --in libc:posix_memalign"),
    ("stat --in 'main > touc|' ./app", "stat --in 'main > touch' ./app"),
    ("stat -p {pid} --in touc|", "stat -p {pid} --in touch"),
    ("stat --in tracep|", "stat --in tracepoint:"),
    ("list points ./app touc|", "list points ./app touch"),
    ("report -i some|", "report -i something.data"),
    ("report --input=some|", "report --input=something.data"),
    ("stat --in a:b -- cat some|", "stat --in a:b -- cat something.data"),
    ("stat -e cs -- gateprof doc|", "stat -e cs -- gateprof doctor"),
]


@pytest.fixture
def tree(scratch):
    return installed_tree(scratch)


@pytest.mark.needs("tool:man")
def test_each_command_has_a_manual_page_with_all_its_flags(tree):
    def page(name):
        variables = os.environ | {"MANWIDTH": "200", "LC_ALL": "C.UTF-8"}
        line = 'man --warnings -l "$0" 2>&1'
        text = output("sh", "-c", line, tree.find(f"man1/{name}.1"), env=variables)
        assert "warning:" not in text
        return text

    top = page("gateprof")
    for command in commands(tree.program):
        assert f"gateprof-{command[0]}(1)" in top
        listed = page(f"gateprof-{command[0]}").partition("\nOPTIONS\n")[2]
        rows = re.findall(r"^ {7}(?:(-\w), )?(--[\w-]+)", listed, re.M)
        assert flags_of(tree.program, command) <= {flag for row in rows for flag in row}


@pytest.mark.needs("tool:zsh", "tool:sqlite3")
@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(tree, machine, workload, tmp_path, shell):
    (tmp_path / "something.data").touch()
    (tmp_path / "app").symlink_to(workload.build("faults"))
    pid = machine.start(tmp_path / "app", "wait=1").wait_for("ready").pid
    command, setup = SHELLS[shell]
    variables = {"PATH": f"{tree.program.parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    terminal = Terminal(command, columns=200, env=variables, cwd=tmp_path)
    try:
        files = {"bash": tree.find("completions/gateprof"), "zsh": tree.find("_gateprof").parent}
        terminal.press(setup.format(**files), "Enter").see("^ready>")
        for typed, expected in COMPLETIONS:
            before, after = typed.format(pid=pid).split("|")
            terminal.press("gateprof ", before, after, "\x02" * len(after), "Tab", "\x14")
            line = terminal.see("^<gateprof (.*)>")[1]
            assert line.split() == expected.format(pid=pid).split()
            terminal.press("\x05\x15clear", "Enter").see_no("^<gateprof")
            terminal.see("^ready> *$")
        assert terminal.press("exit 0", "Enter").wait() == 0
    finally:
        terminal.close()


def test_a_name_that_a_shell_would_expand_is_never_offered(gateprof, workload, tmp_path):
    renames = ["--redefine-sym=touch=odd$(date)", "--redefine-sym=main=odd_one"]
    output("objcopy", "--strip-debug", *renames, workload.build("faults"), tmp_path / "app")
    assert "odd$(date)" in gateprof("list points ./app").check().stdout
    offers = gateprof("complete 3 gateprof stat --in odd ./app").check().stdout
    assert offers == "words\t\todd\nodd_one\t\n"


@pytest.mark.parametrize("words", ["", "0 gateprof stat", "2 gateprof stat", "x gateprof stat"])
def test_complete_refuses_a_cursor_outside_the_line(gateprof, words):
    assert "INDEX" in gateprof("complete", words).check(125).stderr


def test_the_unit_starts_the_installed_program(tree):
    program = re.search(r"^ExecStart=(\S+)", tree.find("gateprof@.service").read_text(), re.M)[1]
    assert tree.root / program.lstrip("/") == tree.program


def test_the_debian_package_follows_the_build(tree):
    control = (ROOT / "debian/control").read_text()
    libraries = re.findall(r"^\w\S*", (ROOT / "scripts/packages/libraries.txt").read_text(), re.M)
    assert [name for name in libraries if f"\n {name}," not in control] == ["libc6-dev"]
    version = output(tree.program, "--version").split()[1]
    assert (ROOT / "debian/changelog").read_text().startswith(f"gateprof ({version})")
