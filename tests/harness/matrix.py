"""Builds the programs of tests/workloads/matrix in every way that people build programs."""

import hashlib
import itertools
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from .workload import SOURCES, cache_folder

PROGRAMS = SOURCES / "matrix"
SUFFIXES = {"gcc": "c", "clang": "c", "g++": "cc", "clang++": "cc", "gfortran": "f90"}
LEVELS = {
    "O0": "-O0",
    "O1": "-O1",
    "O2": "-O2",
    "O3": "-O3",
    "Os": "-Os",
    "lto": "-O2 -flto",
}
# Each drops the code that nothing uses, and folds identical functions if it can.
LINKERS = {
    "bfd": "-Wl,--gc-sections",
    "gold": "-Wl,--gc-sections,--icf=all",
    "lld": "-Wl,--gc-sections,--icf=all",
    "mold": "-Wl,--gc-sections,--icf=all",
}
# A form of debug information: the compiler's flags, and what is done to the program afterwards.
FORMS = {
    "dwarf5": ("-gdwarf-5", ""),
    "dwarf4": ("-gdwarf-4", ""),
    "dwarf64": ("-gdwarf-5 -gdwarf64", ""),
    "lines": ("-g1", ""),
    "none": ("-g0", ""),
    "split": ("-gdwarf-5 -gsplit-dwarf", ""),
    "dwp5": ("-gdwarf-5 -gsplit-dwarf", "llvm-dwp {}/hidden -o program.dwp"),
    "dwp4": ("-gdwarf-4 -gsplit-dwarf", "dwp {}/hidden -o program.dwp"),
    "zlib": ("-gdwarf-5", "objcopy --compress-debug-sections=zlib program"),
    "zstd": ("-gdwarf-5", "objcopy --compress-debug-sections=zstd program"),
    "dwz": ("-gdwarf-4", "cp program twin && dwz -m common -M common program twin"),
    "debuglink": (
        "-gdwarf-5",
        "objcopy --only-keep-debug program program.debug && "
        "objcopy --strip-all --add-gnu-debuglink=program.debug program",
    ),
}
RUST_LEVELS = {
    **{f"O{level}": f"-Copt-level={level}" for level in range(4)},
    "lto": "-Copt-level=3 -Clto",
}
RUST_FORMS = {
    "dwarf4": "-g",
    "v0": "-g -Csymbol-mangling-version=v0",
    "lines": "-Cdebuginfo=1",
    "none": "-Cdebuginfo=0",
}
GO_LEVELS = {"O0": "'-gcflags=-N -l'", "O2": "", "pie": "-buildmode=pie"}
GO_FORMS = {"zlib": "", "dwarf4": "-compressdwarf=false", "none": "-s -w"}


@dataclass(frozen=True)
class Build:
    compiler: str
    level: str
    linker: str
    form: str

    def __str__(self) -> str:
        return "-".join((self.compiler, self.level, self.linker, self.form))

    @property
    def tools(self) -> list[str]:
        linker = [] if self.linker == "go" else [f"ld.{self.linker}"]
        afterwards = FORMS.get(self.form, ("", ""))[1] if self.compiler in SUFFIXES else ""
        return [self.compiler, *linker, *re.findall(r"(?:^|&& )(\S+)", afterwards)]


def can_be_built(build: Build) -> bool:
    by_gcc = build.compiler.startswith("g")
    # llvm-dwp 14 never ends on GCC's DWARF 5, and GNU's dwp knows only DWARF 4.
    if by_gcc and build.form == "dwp5":
        return False
    if build.level != "lto":
        return True
    # lld cannot read GCC's LTO objects, and LTO makes its code where no .dwo file is written.
    return not (by_gcc and build.linker == "lld" or "split" in FORMS[build.form][0])


def builds() -> Iterator[Build]:
    native = itertools.starmap(Build, itertools.product(SUFFIXES, LEVELS, LINKERS, FORMS))
    yield from filter(can_be_built, native)
    for level, linker, form in itertools.product(RUST_LEVELS, LINKERS, RUST_FORMS):
        yield Build("rustc", level, linker, form)
    for level, form in itertools.product(GO_LEVELS, GO_FORMS):
        yield Build("go", level, "go", form)


def made(command: str, *inputs: Path) -> Path:
    """The folder in which a shell command has run. It runs once for the same inputs."""
    key = hashlib.sha256(command.encode() + b"".join(path.read_bytes() for path in inputs))
    folder = cache_folder() / f"matrix-{key.hexdigest()[:16]}"
    folder.mkdir(exist_ok=True)
    script = f"[ -e done ] || {{ {command} && touch done; }}"
    argv = ["flock", ".", "timeout", "600", "sh", "-c", script]
    built = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    assert built.returncode == 0, f"{command}:\n{built.stderr}"
    return folder


def build_native(build: Build, source: Path, extra: str = "") -> Path:
    """One object serves every linker, and one program every later treatment."""
    debug, afterwards = FORMS[build.form]
    flags = f"{LEVELS[build.level]} {debug} -ffunction-sections {extra}"
    compile_it = f"{build.compiler} {flags} -w -c {source} -o program.o"
    # A package must be the only way to the entries, so its .dwo file is hidden.
    hiding = " && mv program.dwo hidden" if "dwp" in afterwards else ""
    compiled = made(compile_it + hiding, source, PROGRAMS / "counts.h")
    linked = made(
        f"{build.compiler} {flags} -w -fuse-ld={build.linker} {LINKERS[build.linker]} "
        f"{compiled}/program.o -o program"
    )
    if not afterwards:
        return linked / "program"
    return made(f"cp {linked}/program . && {afterwards.format(compiled)}") / "program"


def build_program(build: Build) -> Path:
    if build.compiler == "rustc":
        source = PROGRAMS / "program.rs"
        linker = f"-Clink-arg=-fuse-ld={build.linker} -Clink-arg={LINKERS[build.linker]}"
        flags = f"{RUST_LEVELS[build.level]} {RUST_FORMS[build.form]} {linker}"
        return made(f"rustc --edition=2021 {flags} {source} -o program", source) / "program"
    if build.compiler == "go":
        source = PROGRAMS / "program.go"
        flags = f"{GO_LEVELS[build.level]} '-ldflags={GO_FORMS[build.form]}'"
        return made(f"go build {flags} -o program {source}", source) / "program"
    return build_native(build, PROGRAMS / f"program.{SUFFIXES[build.compiler]}")


def csmith_source(seed: int) -> Path:
    """A random program that prints its checksum, and then what counts.h describes.

    Its odd-numbered functions may not be inlined.
    """
    options = "--max-funcs 8 --max-block-depth 3 --no-argc"
    folder = made(f"csmith --seed {seed} {options} -o random.c")
    text = (folder / "random.c").read_text()
    definition = re.compile(r"^(static .*\bfunc_(\d+)\(.*\))\n\{", re.MULTILINE)
    numbers = [int(number) for _, number in definition.findall(text)]
    text = definition.sub(
        lambda found: f"{'KEPT ' * (int(found[2]) % 2)}{found[1]}\n{{ calls_of_{found[2]}++;", text
    )
    counters = "".join(f"long calls_of_{number};\n" for number in numbers)
    reports = "".join(
        f'report("{"kept" if number % 2 else "free"}", calls_of_{number}, "func_{number}");\n'
        for number in numbers
    )
    counted = made(f": {seed} {options}", Path(__file__)) / "program.c"
    if not counted.exists():
        whole = f'#include "counts.h"\n{counters}{text}'
        counted.write_text(whole.replace("    return 0;\n}\n\n/****", f"{reports}}}\n\n/****"))
    return counted


def build_csmith(build: Build, seed: int) -> Path:
    return build_native(build, csmith_source(seed), f"-I/usr/include/csmith -I{PROGRAMS}")
