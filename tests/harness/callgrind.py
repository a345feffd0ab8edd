"""Callgrind's count of a function, in the terms of soft-instructions."""

import re
from pathlib import Path

# Each jump is then written as "jump=N TO" or "jcnd=N/OF TO", with its source on the next line.
OPTIONS = (
    "--tool=callgrind --dump-instr=yes --dump-line=no --collect-jumps=yes --compress-pos=no"
).split()


def callgrind_command(function: str, output: Path) -> list[str]:
    return ["valgrind", *OPTIONS, f"--toggle-collect={function}", f"--callgrind-out-file={output}"]


def callgrind_counts(output: Path) -> tuple[int, int]:
    """All that it counted, and how much of that is further rounds of repeated instructions.

    Valgrind runs `rep` as an instruction that jumps to itself.
    """
    text = output.read_text()
    rounds = re.findall(r"^(?:jump|jcnd)=(\d+)\S* (0x\w+) *\n\2\b", text, re.M)
    (total,) = re.findall(r"^summary: (\d+)", text, re.M)
    return int(total), sum(int(count) for count, _ in rounds)
