"""The commands of docs/languages.md for compiled languages give the counts that the programs do."""

import re
import shutil

import pytest

from harness import ROOT
from harness.matrix import PROGRAMS
from harness.program import parse_json

PAGE = (ROOT / "docs" / "languages.md").read_text()
EXAMPLES = re.findall(r"^## (.+)\n\n```sh\n(.+)\ngateprof stat (.+)\n```", PAGE, re.M)


def test_the_page_has_an_example_for_each_language():
    assert [language for language, _, _ in EXAMPLES] == ["C", "C++", "Rust", "Go", "Fortran"]


@pytest.mark.needs("root")
@pytest.mark.parametrize("language,build,flags", EXAMPLES, ids=[each[0] for each in EXAMPLES])
def test_an_example_counts_every_call(gateprof, machine, tmp_path, language, build, flags):
    if not shutil.which(build.split()[0]):
        pytest.skip(f"needs {build.split()[0]}")
    shutil.copytree(PROGRAMS, tmp_path, dirs_exist_ok=True)
    machine.run(build, cwd=tmp_path, timeout=300).check()
    run = gateprof("stat --json -o result.json", flags).check()
    lines = (line.split(" ", 2) for line in run.stdout.splitlines())
    counted = {name: int(count) for _, count, name in lines}
    for gate in parse_json((tmp_path / "result.json").read_text()).gates:
        assert gate.spans == counted[gate.name], gate.name
