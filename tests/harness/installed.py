"""What `meson install` makes of the build, and what the program says of its own interface."""

import functools
import os
import re
import subprocess
import tempfile
from pathlib import Path

from . import BUILD


def output(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{argv}\n{done.stdout[-2000:]}{done.stderr[-4000:]}"
    return done.stdout


class Tree:
    """An installed tree, in a folder that any user can read."""

    def __init__(self, scratch):
        self.root = Path(tempfile.mkdtemp(prefix="installed-", dir=scratch))
        self.root.chmod(0o755)
        output("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", self.root)
        self.program = self.find("bin/gateprof")
        self.library = self.find("libgateprof.so")
        self.headers = sorted(self.root.rglob("include/gateprof/*.h"))

    def find(self, pattern):
        (path,) = self.root.rglob(pattern)
        return path

    @functools.cached_property
    def flags(self):
        """What pkg-config gives a user of the library, and where the loader finds it."""
        variables = {
            "PKG_CONFIG_LIBDIR": str(self.find("gateprof.pc").parent),
            "PKG_CONFIG_SYSROOT_DIR": str(self.root),
        }
        flags = output("pkg-config", "--cflags", "--libs", "gateprof", env=os.environ | variables)
        return [*flags.split(), f"-Wl,-rpath,{self.library.parent}"]

    def compile(self, source, *flags):
        program = self.root / source.stem
        if not program.exists():
            output("gcc", "-O2", "-Wall", "-Wextra", "-Werror", source, *flags, *self.flags,
                   "-o", program)
        return program


installed_tree = functools.cache(Tree)


def exported_symbols(library):
    """Each as NAME@VERSION."""
    rows = map(str.split, output("nm", "-D", "--defined-only", library).splitlines())
    return {name.replace("@@", "@") for _, kind, name in rows if kind != "A"}


def commands(program):
    """Each as its words."""
    names = re.findall(r"^  (?!gateprof)([a-z]+) ", output(program, "--help"), re.M)
    usage = output(program, "list", "--help").split("\n\n")[0]
    topics = re.findall(r"(?:\] |\| )([a-z]+)\b", usage)
    return [(name,) for name in names] + [("list", topic) for topic in topics]


def flags_of(program, command):
    rows = re.findall(r"^ +(?:(-\w), )?(--[\w-]+)", output(program, *command, "--help"), re.M)
    return {flag for row in rows for flag in row if flag}
