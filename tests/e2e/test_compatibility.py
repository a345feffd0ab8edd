"""No exported symbol, flag or JSON key in tests/compatibility/ may disappear.

With GATEPROF_REFRESH=1, what is new is added to those lists. Nothing is ever taken out.
"""

import json
import os

import pytest

from harness import BUILD, ROOT
from harness.installed import commands, exported_symbols, flags_of

FORMATS = ROOT / "tests/formats"
RECORDINGS = [*sorted(FORMATS.glob("*.data")), *sorted(ROOT.glob("tests/fuzz/corpus/perfdata/*"))]
# Objects whose keys are the user's names, and not ours.
NAMED = {"events", "gates", "show", "regs", "intr_regs", "read", "fields", "derived", "metrics"}
# Keys that a live run has or lacks by its machine and its luck. The stored files cover them.
BY_CHANCE = {"notes", "reason", "cost", "probe_cost", "spread"}


def check(name, present):
    path = ROOT / "tests/compatibility" / f"{name}.txt"
    promised = set(path.read_text().splitlines())
    assert not promised - present, f"gone, though {path.name} has it: {sorted(promised - present)}"
    if os.environ.get("GATEPROF_REFRESH"):
        path.write_text("".join(f"{line}\n" for line in sorted(present)))
    else:
        assert promised


def key_paths(value, path, leave_out=(), named=False):
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, path + "[]", leave_out)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in leave_out:
                inner = f"{path}.{'*' if named else key}"
                yield inner
                yield from key_paths(item, inner, leave_out, key in NAMED and not named)


def keys_in(label, text, leave_out=()):
    """`text` holds one document or several."""
    keys, text = set(), text.strip()
    while text:
        document, end = json.JSONDecoder().raw_decode(text)
        keys.update(key_paths(document, f"{label} ", leave_out))
        text = text[end:].lstrip()
    return keys


def test_no_symbol_disappears():
    check("symbols", exported_symbols(BUILD / "libgateprof.so"))


def test_no_command_or_flag_disappears():
    program = BUILD / "gateprof"
    present = {
        " ".join([*command, flag])
        for command in commands(program)
        for flag in flags_of(program, command)
    }
    check("flags", present)


def test_no_key_disappears_from_what_files_are_turned_into(gateprof):
    result, recording = FORMATS / "result-1.json", FORMATS / "recording-1.data"
    runs = [
        ("merge", [result, result]),
        ("merge", ["--mean", result, result]),
        ("diff", ["--fail-above", "duration_time=5%", result, result]),
        ("diff", [recording, recording]),
        *((command, ["-i", path]) for command in ("report", "script") for path in RECORDINGS),
    ]
    present = set()
    for command, arguments in runs:
        present |= keys_in(command, gateprof(command, "--json", arguments).stdout)
    check("file-keys", present)


@pytest.mark.needs("x86_64")
def test_no_key_disappears_from_stat(gateprof, workload, tmp_path):
    common = "--engine inline --in touch -e page-faults,task-clock --json -o out.json"
    runs = {
        "stat": "--by thread --top 2 --show arg0 --metric twice=2*task-clock --spans spans.json",
        "stat -r": "-r 2",
        "stat -I": "-I 10000",
        "stat --dry-run": "--dry-run",
    }
    present = set()
    for label, flags in runs.items():
        # With many calls that do nothing, the probes outweigh the program: `whole` is estimated.
        work = {"calls": 3, "inside": 5} if label == "stat" else {"calls": 10**6, "inside": 0}
        gateprof("stat", common, flags, "--", workload("faults", **work)).check()
        present |= keys_in(label, (tmp_path / "out.json").read_text(), BY_CHANCE)
    present |= keys_in("stat --spans", (tmp_path / "spans.json").read_text())
    check("stat-keys", present)
