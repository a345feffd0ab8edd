"""Running gateprof, and reading what `stat --json` wrote."""

import json
import shutil
import tempfile
from pathlib import Path

from .machine import words

ENGINES = ("kernel", "inline", "inline-user")
SOFT_AND_DEFAULT_EVENTS = "soft-instructions,task-clock,context-switches,page-faults"


class Node(dict):
    """A JSON object whose keys are attributes too."""

    def __getattr__(self, key):
        try:
            return self[key]
        except KeyError:
            raise AttributeError(f"no key {key!r} in {self}") from None


def parse_json(text):
    return json.loads(text, object_hook=Node)


class Result(Node):
    """A stat document. With one gate, that gate's keys are attributes too; `run` is the command."""

    def __getattr__(self, key):
        if key not in self and len(self.get("gates", ())) == 1:
            return getattr(self["gates"][0], key)
        return super().__getattr__(key)

    def gate(self, name):
        gates = {gate.name: gate for gate in self["gates"]}
        assert name in gates, f"no gate {name!r} among {list(gates)}"
        return gates[name]


def public_copy(machine):
    """gateprof where any user can run it: the checkout may lie in a private home folder."""
    folder = machine.scratch / f"build-{machine.arch}"
    if not folder.exists():
        for file in [machine.build / "gateprof", *machine.build.rglob("*.so*")]:
            if file.is_file():
                copy = folder / file.relative_to(machine.build)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
    return folder / "gateprof"


class Gateprof:
    """gateprof("stat --in f --", command) runs to the end; start() does not wait.

    Arguments are as for words(), and keywords as for Machine.start(). `engine=` adds --engine
    after the subcommand, and for inline-user drops privilege. For inline-soft, stat also counts
    soft-instructions, so that every span runs in translated code.
    """

    soft_engines = {"inline-soft"}

    def __init__(self, machine, cwd):
        self.machine = machine
        self.cwd = cwd
        self.path = machine.build / "gateprof"

    def start(self, *parts, engine=None, **options):
        argv = words(*parts)
        if engine:
            argv[1:1] = ["--engine", engine.partition("-")[0]]
        if argv[:1] == ["stat"] and engine in self.soft_engines:
            argv[1:1] = ["-e", "soft-instructions" if "-e" in argv else SOFT_AND_DEFAULT_EVENTS]
        if engine == "inline-user":
            options["unprivileged"] = True
        path = public_copy(self.machine) if options.get("unprivileged") else self.path
        return self.machine.start(path, argv, **{"cwd": self.cwd} | options)

    def __call__(self, *parts, timeout=None, **options):
        return self.start(*parts, **options).wait(timeout)


def without_slowed_mark(fields):
    """Soft events mark all others. A test that did not ask for them is to see only other marks."""
    if "counting in software" in str(fields.get("reason")):
        del fields["reason"], fields["estimated"]
    return Node(fields)


class RunningStat:
    def __init__(self, process, output, engine, is_soft):
        self.process = process
        self.output = output
        self.engine = engine
        self.is_soft = is_soft

    def result(self, status=0, timeout=None):
        run = self.process.wait(timeout).check(status)
        hook = without_slowed_mark if self.is_soft else Node
        result = Result(json.loads(self.output.read_text(), object_hook=hook))
        result.run = run
        if self.engine not in (None, "auto"):
            assert result.engine == self.engine.partition("-")[0]
        return result


class Stat:
    """stat(engine, flags, command...) gives a Result, and fails unless gateprof exits `status`."""

    def __init__(self, gateprof):
        self.gateprof = gateprof

    def start(self, engine, flags, *command, **options):
        folder = Path(tempfile.mkdtemp(prefix="stat-", dir=self.gateprof.cwd))
        folder.chmod(0o777)
        output = folder / "result.json"
        target = ["--", *words(*command)] if command else []
        process = self.gateprof.start(
            "stat --json -o", output, flags, target, engine=engine, **options
        )
        return RunningStat(process, output, engine, engine in self.gateprof.soft_engines)

    def __call__(self, engine, flags, *command, status=0, timeout=None, **options):
        return self.start(engine, flags, *command, **options).result(status, timeout)
