"""Random sequences of openings and closings, against a plain model of a gate."""

import random
from dataclasses import dataclass, field

import pytest


@dataclass
class Gate:
    function: str  # "" for --on switch_on --off switch_off
    under: str = ""
    not_in: str = ""
    least_argument: int = 0
    skip: int = 0
    every: int = 1
    failing_only: bool = False
    calls: int = 0

    open: bool = False
    taken: bool = False
    passed: int = 0
    faults: int = 0
    kept: list = field(default_factory=list)

    def flags(self):
        chain = f"{self.under} > {self.function}" if self.under else self.function
        options = {
            f"--in '{chain}'": self.function,
            "--on switch_on --off switch_off": not self.function,
            f"--not-in {self.not_in}": self.not_in,
            f"--if 'arg0 >= {self.least_argument}'": self.least_argument,
            f"--skip {self.skip}": self.skip,
            f"--every {self.every}": self.every > 1,
            "--if 'ret < 0'": self.failing_only,
            f"--calls {self.calls}": self.calls,
        }
        return " ".join(option for option, given in options.items() if given)

    def opening(self, argument):
        self.open, self.taken, self.faults = True, False, 0
        if argument >= self.least_argument:
            self.taken = self.passed >= self.skip and (self.passed - self.skip) % self.every == 0
            self.passed += 1

    def closing(self, result):
        self.open = False
        spent = self.calls and len(self.kept) == self.calls
        if self.taken and not spent and (result < 0 or not self.failing_only):
            self.kept.append(self.faults)

    def follow(self, script):
        stack, depth_at_opening = [], None
        for word in script:
            name, _, number = word.partition(":")
            if name in ("a", "b", "c"):
                if name == self.function and not self.open and self.under in ("", *stack):
                    depth_at_opening = len(stack)
                    self.opening(int(number))
                stack.append(name)
            elif name == "ret":
                stack.pop()
                if self.open and len(stack) == depth_at_opening:
                    self.closing(int(number))
            elif name == "faults" and self.not_in not in stack:
                self.faults += int(number)
            elif name == "on" and not self.function and not self.open:
                self.opening(0)
            elif name == "off" and not self.function and self.open:
                self.closing(0)
        return self.kept


def random_gate(dice):
    function, other, third = dice.sample("abc", 3)
    gate = Gate(
        function if dice.random() < 0.75 else "",
        not_in=dice.choice(["", third]),
        skip=dice.choice([0, 0, 1, 4]),
        every=dice.choice([1, 1, 2, 3]),
        calls=dice.choice([0, 0, 5]),
    )
    if gate.function:
        gate.under = dice.choice(["", other])
        gate.least_argument = dice.choice([0, 3])
        gate.failing_only = dice.random() < 0.3
    return gate


def random_script(dice, length):
    script, depth = [], 0
    while len(script) < length or depth:
        roll = dice.random()
        if roll < 0.3 and depth < 6 and len(script) < length:
            script.append(f"{dice.choice('abc')}:{dice.randrange(10)}")
            depth += 1
        elif roll < 0.65 and depth:
            script.append(f"ret:{dice.randint(-1, 1)}")
            depth -= 1
        else:
            script.append(dice.choice(["on", "off", f"faults:{dice.randint(1, 9)}", "faults:1"]))
    return [*script, "off"]


@pytest.mark.parametrize("seed", range(4))
def test_random_gates_on_a_random_program(stat, workload, engine, seed):
    dice = random.Random(seed)
    gates = [random_gate(dice) for _ in range(6)]
    script = random_script(dice, 800)
    flags = " ".join(f"{gate.flags()} --name gate{i}" for i, gate in enumerate(gates))
    result = stat(engine, f"-e page-faults {flags}", workload("puppet", *script))
    for model, gate in zip(gates, result.gates, strict=True):
        kept = model.follow(script)
        faults = gate.events["page-faults"]
        assert (gate.spans, faults.total) == (len(kept), sum(kept)), model.flags()
        assert not kept or (faults.per_span.min, faults.per_span.max) == (min(kept), max(kept))
