"""Builds the programs of tests/workloads on demand, cached by their content."""

import fcntl
import hashlib
import os
import platform
import re
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

from . import ROOT
from .machine import words

SOURCES = ROOT / "tests" / "workloads"
INCLUDES = (SOURCES, ROOT / "include")
COMPILERS = {".c": "gcc", ".cc": "g++", ".S": "gcc", ".rs": "rustc", ".go": "go"}


def cache_folder():
    """Outside the home folder, because an unprivileged user runs these programs too."""
    folder = Path(tempfile.gettempdir()) / f"gateprof-workloads-{os.geteuid()}"
    folder.mkdir(mode=0o755, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode):
        raise PermissionError(f"{folder} belongs to another user; remove it")
    return folder


def find_source(name):
    for path in (SOURCES / name, *(SOURCES / f"{name}{suffix}" for suffix in COMPILERS)):
        if path.is_file():
            return path
    raise FileNotFoundError(f"no workload {name!r} in {SOURCES}")


def content(source):
    """The source, followed by the project's headers that it includes."""
    text = source.read_bytes()
    for name in re.findall(rb'#include [<"](.+)[>"]', text):
        for folder in (source.parent, *INCLUDES):
            if (header := folder / name.decode()).is_file():
                text += content(header)
                break
    return text


def compile_command(source, cc, flags, arch, output):
    cross = arch != platform.machine()
    if Path(cc).name == "go":
        goarch = {"x86_64": "amd64", "aarch64": "arm64"}[arch]
        return ["env", f"GOARCH={goarch}", cc, "build", *flags, "-o", output, source]
    if cc == "rustc":
        assert not cross, "Rust workloads are not cross-compiled"
        return ["rustc", "--edition=2021", "-g", "-Copt-level=2", *flags, "-o", output, source]
    compiler = [cc]
    if cross:
        triple = f"{arch}-linux-gnu"
        compiler = [cc, f"--target={triple}"] if "clang" in cc else [f"{triple}-{cc}"]
        # <sys/sdt.h> serves every architecture, but is installed for this one alone.
        compiler += ["-idirafter", f"/usr/include/{platform.machine()}-linux-gnu"]
    includes = [f"-I{folder}" for folder in INCLUDES]
    common = ["-O2", "-g", "-pthread", "-D_GNU_SOURCE"]
    return [*compiler, *common, *includes, "-o", output, source, *flags]


def copy_for_worker(program):
    """Uprobes belong to a file, so those of another worker's test can cost its target faults."""
    worker = os.environ.get("PYTEST_XDIST_WORKER", "gw0")
    if worker == "gw0":
        return program
    copy = program.parent.with_name(f"{program.parent.name}-{worker}") / program.name
    if not copy.exists() or copy.stat().st_mtime_ns != program.stat().st_mtime_ns:
        shutil.copytree(program.parent, copy.parent, dirs_exist_ok=True)
    return copy


class Workloads:
    """workload("faults", "word", inside=500) is the argv [".../faults", "word", "inside=500"]."""

    def __init__(self, arch=platform.machine(), private_folder=None, modelled=False):
        self.arch = arch
        self.private_folder = private_folder
        self.modelled = modelled

    def build(self, name, cc=None, flags="", output=None, private=False):
        """The Path of the program; `name` may also be the Path of a source file.

        `flags` follow -O2 -g, and `output` names the file (libplugin.so). `private` gives a
        copy that no other test runs, for a test that probes every process or changes the file.
        """
        source = find_source(name)
        cc = cc or COMPILERS[source.suffix]
        flags = words(flags)
        # On a modelled CPU, a program must ask for the events that others count by themselves.
        if self.modelled and b"MODELLED" in source.read_bytes():
            flags.append("-DMODELLED")
        output = output or source.stem
        recipe = repr((source.name, cc, flags, self.arch, output)).encode()
        folder = cache_folder() / hashlib.sha256(recipe + content(source)).hexdigest()[:16]
        folder.mkdir(exist_ok=True)
        program = folder / output
        with open(folder / "built-from", "a+") as origin:
            fcntl.flock(origin, fcntl.LOCK_EX)
            origin.seek(0)
            # Debug information names the source, which goes when its checkout does.
            if not (program.exists() and os.path.isfile(origin.read())):
                origin.truncate(0)
                command = compile_command(source, cc, flags, self.arch, program)
                built = subprocess.run(command, capture_output=True, text=True, cwd=folder)
                assert built.returncode == 0, f"cannot build {source}:\n{built.stderr}"
                origin.write(str(source))
            program = copy_for_worker(program)
        return Path(shutil.copy(program, self.private_folder)) if private else program

    def __call__(self, name, *arguments, cc=None, flags="", private=False, **parameters):
        program = self.build(name, cc, flags, private=private)
        settings = (f"{key}={value}" for key, value in parameters.items())
        return [str(program), *map(str, arguments), *settings]
