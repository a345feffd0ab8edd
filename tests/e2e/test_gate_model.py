"""Random gates on a random sequence of calls, against a plain model of what a gate means."""

import json
import random
from dataclasses import dataclass, field, replace

import pytest

# The ways to spell a point, and the functions of the puppet that each stands for.
NAMES = {name: {name} for name in ("a", "b", "c", "forward")}
ALIASES = {f"same_as_{name}": {name} for name in "abc"}
GLOBS = {"same_as_*": set("abc"), "same_as_[ab]": set("ab")}
FUNCTIONS = NAMES | ALIASES | GLOBS

# Points of --on and --off, as (what happens, to which function).
SWITCHES = {
    "switch_on": ("enter", "switch_on"),
    "switch_off": ("enter", "switch_off"),
    "a": ("enter", "a"),
    "same_as_a": ("enter", "a"),
    "a%return": ("return", "a"),
    "same_as_b%return": ("return", "b"),
}


def events_of(script):
    """The script as (what happens, function or None, number)."""
    calls, forwarded = [], False
    for word in script:
        name, _, digits = word.partition(":")
        number = int(digits or 0)
        if name in ("a", "b", "c"):
            calls.append(["forward", name] if forwarded else [name])
            yield from (("enter", function, number) for function in calls[-1])
        elif name == "ret":
            yield from (("return", function, number) for function in reversed(calls.pop()))
        elif name == "jump":
            for _ in range(number):
                yield from (("abandon", function, 0) for function in reversed(calls.pop()))
            yield "land", None, 0
        elif name in ("on", "off"):
            yield from ((what, f"switch_{name}", 0) for what in ("enter", "return"))
        elif name == "faults":
            yield "faults", None, number
        forwarded = name == "via"


def calls_in(stack):
    """forward() leaves by a tail call, so it has no frame."""
    return sum(function != "forward" for function in stack)


@dataclass
class Gate:
    """What is asked for. It has either `point`, or `on` and `off`."""

    name: str
    point: str = ""
    under: tuple = ()
    on: str = ""
    off: str = ""
    not_in: str = ""
    least_argument: int = 0
    skip: int = 0
    every: int = 1
    failing_only: bool = False
    an_hour_at_least: bool = False
    calls: int = 0
    shows: bool = False
    neutral_option: str = ""  # one that changes nothing for a program with one thread

    def flags(self):
        options = {
            f"--in '{' > '.join([*self.under, self.point])}'": self.point,
            f"--on {self.on} --off {self.off}": self.on,
            f"--name {self.name}": True,
            f"--not-in '{self.not_in}'": self.not_in,
            f"--if 'arg0 >= {self.least_argument}'": self.least_argument,
            f"--skip {self.skip}": self.skip,
            f"--every {self.every}": self.every > 1,
            "--if 'ret < 0'": self.failing_only,
            "--slower-than 1h": self.an_hour_at_least,
            f"--calls {self.calls}": self.calls,
            "--show arg0,ret": self.shows,
            self.neutral_option: self.neutral_option,
        }
        return " ".join(option for option, given in options.items() if given)

    def in_result(self):
        """A glob makes one gate for each match."""
        if self.point not in GLOBS:
            return [self]
        matches = [f"same_as_{function}" for function in sorted(GLOBS[self.point])]
        return [replace(self, name=f"{self.name}:{match}", point=match) for match in matches]

    def may_open_under(self, stack):
        """Each point of the chain needs a call of its own, further out than the next one's."""
        outermost_first = iter(stack)
        return all(any(f in FUNCTIONS[point] for f in outermost_first) for point in self.under)


@dataclass
class Model:
    """What one gate makes of a script."""

    gate: Gate
    span: dict | None = None
    passed: int = 0
    kept: list = field(default_factory=list)
    unclosed: list = field(default_factory=list)
    rejected: int = 0
    overlapped: int = 0

    def is_spent(self):
        return self.gate.calls and len(self.kept) == self.gate.calls

    def open(self, argument, depth=None):
        gate, taken = self.gate, False
        if argument >= gate.least_argument:
            taken = self.passed >= gate.skip and (self.passed - gate.skip) % gate.every == 0
            self.passed += 1
        taken = taken and not self.is_spent()
        self.rejected += not taken
        self.span = {"taken": taken, "depth": depth, "faults": 0, "arg0": argument}

    def close(self, result, cut=False):
        span, self.span = self.span | {"ret": result}, None
        if not span["taken"]:
            return
        if cut:
            self.unclosed.append(span)
        elif self.gate.an_hour_at_least or (self.gate.failing_only and result >= 0):
            self.rejected += 1
        else:
            self.kept.append(span)

    def switch_on(self, calls):
        if self.span and self.span["unwound"]:
            self.close(0, cut=True)
        if self.span:
            self.overlapped += 1
        else:
            self.open(0)
            self.span |= {"calls": calls, "unwound": False}

    def follow(self, script):
        gate, stack = self.gate, []
        for what, function, number in events_of(script):
            if gate.on and self.span and (what, function) == SWITCHES[gate.off]:
                self.close(number)
            if gate.on and (what, function) == SWITCHES[gate.on]:
                self.switch_on(calls_in(stack[:-1] if what == "return" else stack))
            if what == "land" and gate.on and self.span:
                self.span["unwound"] |= calls_in(stack) <= self.span["calls"]
            if what == "enter":
                is_mine = gate.point and function in FUNCTIONS[gate.point]
                if is_mine and not self.span and gate.may_open_under(stack):
                    self.open(number, len(stack))
                stack.append(function)
            elif what in ("return", "abandon"):
                stack.pop()
                if self.span and self.span["depth"] == len(stack):
                    self.close(number, cut=what == "abandon")
            elif self.span and not FUNCTIONS.get(gate.not_in, set()) & set(stack):
                self.span["faults"] += number
        if self.span:
            self.close(0, cut=True)
        return self


def random_gate(dice, name, engine):
    point, *others = dice.sample(list(FUNCTIONS), 4)
    gate = Gate(
        name,
        not_in=dice.choice(["", "", others[0]]),
        skip=dice.choice([0, 0, 1, 4]),
        every=dice.choice([1, 1, 2, 3]),
        an_hour_at_least=dice.random() < 0.05,
        calls=dice.choice([0, 0, 5]),
    )
    if dice.random() < 0.25:
        gate.on, gate.off = dice.choices(list(SWITCHES), k=2)
    else:
        gate.point = point
        gate.under = tuple(others[1 : 1 + dice.choice([0, 0, 1, 1, 2])])
        gate.least_argument = dice.choice([0, 3])
        gate.failing_only = dice.random() < 0.3
        gate.shows = dice.random() < 0.5
    neutral_option = dice.choice(["", "", "", "--context task", "--scope process"])
    if engine == "kernel" and not (gate.not_in and "scope" in neutral_option):
        gate.neutral_option = neutral_option
    return gate


def random_script(dice, length, jumps=True):
    script, depth = [], 0
    while len(script) < length or depth:
        roll = dice.random()
        if roll < 0.33 and depth < 7 and len(script) < length:
            script += ["via"] * (dice.random() < 0.25)
            script.append(f"{dice.choice('abc')}:{dice.randrange(10)}")
            depth += 1
        elif roll < 0.62 and depth:
            script.append(f"ret:{dice.randint(-1, 1)}")
            depth -= 1
        elif roll < 0.65 and depth and jumps:
            calls = dice.randint(1, depth)
            script.append(f"jump:{calls}")
            depth -= calls
        else:
            script.append(dice.choice(["on", "off", f"faults:{dice.randint(1, 9)}", "faults:1"]))
    return script


def check_counts(measured, model):
    counts = (measured.spans, measured.unclosed, measured.rejected, measured.missed)
    assert counts == (len(model.kept), len(model.unclosed), model.rejected, 0), model.gate.flags()
    assert measured.overlapped == model.overlapped, model.gate.flags()


def check_faults(measured, model):
    faults, kept = measured.events["page-faults"], [span["faults"] for span in model.kept]
    assert not kept or (faults.per_span.min, faults.per_span.max) == (min(kept), max(kept))
    # A span that is still open at the end takes in the faults of the program's exit.
    if not (model.gate.on and model.unclosed):
        cut = [span["faults"] for span in model.unclosed]
        assert faults.total == sum(kept) + sum(cut), model.gate.flags()


def check_single_spans(lines, model):
    spans = [line for line in lines if line["gate"] == model.gate.name]
    faults = [span["events"]["page-faults"] for span in spans]
    assert faults == [span["faults"] for span in model.kept], model.gate.flags()
    if model.gate.shows:
        shown = [{key: hex(span[key]) for key in ("arg0", "ret")} for span in model.kept]
        assert [span["show"] for span in spans] == shown, model.gate.flags()


@pytest.mark.parametrize("seed", range(4))
def test_random_gates_on_a_random_program(stat, workload, tmp_path, engine, seed):
    dice = random.Random(seed)
    gates = [random_gate(dice, f"gate{i}", engine) for i in range(16)]
    script = random_script(dice, 800)
    flags = " ".join(gate.flags() for gate in gates)
    spans_file = tmp_path / "spans.jsonl" if seed % 2 else None
    if spans_file:
        flags += f" --spans {spans_file}"
    result = stat(engine, f"-e page-faults {flags}", workload("puppet", *script))
    lines = list(map(json.loads, spans_file.read_text().splitlines())) if spans_file else None
    models = [Model(each).follow(script) for gate in gates for each in gate.in_result()]
    assert len(result.gates) == len(models)
    for model in models:
        check_counts(result.gate(model.gate.name), model)
        check_faults(result.gate(model.gate.name), model)
        if spans_file:
            check_single_spans(lines, model)


@pytest.mark.parametrize("points", [["a"], ["forward"], ["b", "same_as_b"], ["same_as_*"]])
def test_gates_without_options_on_a_random_program(stat, workload, engine, points):
    """Each engine has a faster path for these."""
    script = random_script(random.Random(len(points[0])), 800)
    gates = [Gate(f"gate{i}", point) for i, point in enumerate(points)]
    flags = " ".join(gate.flags() for gate in gates)
    result = stat(engine, f"-e page-faults {flags}", workload("puppet", *script))
    for model in [Model(each).follow(script) for gate in gates for each in gate.in_result()]:
        check_counts(result.gate(model.gate.name), model)
        check_faults(result.gate(model.gate.name), model)


@pytest.mark.needs("x86_64")
@pytest.mark.parametrize("points", [["a", "b"], ["c", "same_as_c", "same_as_a"]])
def test_breakpoints_on_a_random_program(stat, workload, points):
    """They take no option."""
    script = random_script(random.Random(len(points)), 400, jumps=False)
    gates = [Gate(f"gate{i}", point) for i, point in enumerate(points)]
    flags = " ".join(gate.flags() for gate in gates)
    program = workload("puppet", *script, flags="-DUNPATCHABLE -fcf-protection=none")
    result = stat(None, f"-e page-faults {flags}", program, unprivileged=True)
    for gate in gates:
        model = Model(gate).follow(script)
        check_counts(result.gate(gate.name), model)
        check_faults(result.gate(gate.name), model)


@pytest.mark.needs("x86_64")
@pytest.mark.parametrize("depth", [1, 6])
def test_breakpoints_see_a_deeper_call_after_an_abandoned_one_or_say_so(stat, workload, depth):
    """They see no longjmp, and only the top of the stack."""
    script = ["a:0", "jump:1"] + ["b:0"] * depth + ["a:0", "ret:0"] * 3 + ["ret:0"] * depth
    program = workload("puppet", *script, flags="-DUNPATCHABLE -fcf-protection=none")
    gate = stat(None, "-e page-faults --in a", program, unprivileged=True).gate("a")
    if depth == 1:
        assert (gate.spans, gate.unclosed) == (3, 1)
    else:
        assert gate.unclosed == 1 and "unseen" in gate.events["duration_time"].reason
