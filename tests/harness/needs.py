"""What a test can ask for with @pytest.mark.needs, and which machines have it."""

import os
import platform
import shutil
from pathlib import Path

from . import GUESTS, SHARED

PMUS = Path("/sys/bus/event_source/devices")
X86_GUESTS = ("6.1", "6.12")
IS_ROOT = os.geteuid() == 0

# need: (whether this machine has it, the guests that have it)
NEEDS = {
    "root": (IS_ROOT, GUESTS),
    "x86_64": (platform.machine() == "x86_64", X86_GUESTS),
    "arm64": (platform.machine() == "aarch64", ("arm64",)),
    "two-cpus": (len(os.sched_getaffinity(0)) >= 2, X86_GUESTS),
    "kprobes": (IS_ROOT and (PMUS / "kprobe").exists(), GUESTS),
    "no-kprobes": (not (PMUS / "kprobe").exists(), ()),
    "counters": (any(PMUS.glob("*/events/cpu[-_]cycles")), ("arm64",)),
    "exact-counters": (False, ("arm64",)),
    "uncore": (False, ("arm64",)),
    "msr": ((PMUS / "msr").exists(), X86_GUESTS),
    "boost": (any(Path("/usr/lib").glob("*/libboost_context.a")), ()),
    "disposable": (False, ("6.12",)),
    "shared": (SHARED.is_dir(), ()),
}


def guest_of(machine):
    """A guest with a modelled PMU is named GUEST+CPU, as in 6.12+zen."""
    return machine.partition("+")[0]


def cpu_of(machine):
    return machine.partition("+")[2] or None


def meets(machine, need):
    """`need` is a key of NEEDS, or tool:NAME for a program on the host's PATH."""
    if need.startswith("tool:"):
        return machine != "arm64" and shutil.which(need.removeprefix("tool:")) is not None
    on_host, guests = NEEDS[need]
    if cpu_of(machine) and need in ("counters", "exact-counters"):
        return True
    return on_host if machine == "host" else guest_of(machine) in guests


def machines_for(needs, also):
    """The host if it will do, with the guests in `also`; otherwise a guest that will."""
    able = [name for name in ("host", *GUESTS) if all(meets(name, need) for need in needs)]
    if "host" in able:
        return [name for name in able if name == "host" or name in also]
    # Both x86-64 kernels are worth their time; arm64 is slow, and is used when asked or needed.
    return [name for name in able if name != "arm64" or name in also] or able
