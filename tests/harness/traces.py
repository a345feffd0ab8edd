"""Looking for what the inline engine may have left in a process of the host."""

import os
from pathlib import Path


def mappings(pid):
    """(start, end, permissions, name) for each."""
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        addresses, permissions, _, _, _, *name = line.split(maxsplit=5)
        start, end = (int(address, 16) for address in addresses.split("-"))
        yield start, end, permissions, "".join(name)


def has_agent(pid):
    """Whether the agent's files are mapped, or any code that belongs to no file."""
    return any(
        "gateprof-" in name and "memfd" in name or "x" in permissions and not name
        for _, _, permissions, name in mappings(pid)
    )


class Code(bytes):
    """Equal but for lone breakpoints: the uprobes of tests that run beside this one."""

    def __eq__(self, other):
        if bytes.__eq__(self, other):
            return True
        changed = {at for at, (a, b) in enumerate(zip(self, other)) if a != b}
        return len(self) == len(other) and all(
            0xCC in (self[at], other[at]) and at + 1 not in changed for at in changed
        )


def code_of(pid, like=None):
    """The bytes of the code, the vDSO's too, by range; libz is left out, as it comes and goes."""
    ranges = like or [
        (start, end)
        for start, end, permissions, name in mappings(pid)
        if permissions == "r-xp" and "libz" not in name
    ]
    with open(f"/proc/{pid}/mem", "rb") as memory:
        return {(a, b): Code(os.pread(memory.fileno(), b - a, a)) for a, b in ranges}
