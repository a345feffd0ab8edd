"""Programs that are newer than Debian's, from conda-forge."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "gateprof" / "conda"


def conda_program(package, name):
    """The Path of a program, as in conda_program("python=3.12", "python3"); or skips the test."""
    prefix = CACHE / package.replace("=", "-")
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "bin" / name).exists() and shutil.which("micromamba"):
            command = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", package]
            if subprocess.run(["timeout", "600", *command], capture_output=True).returncode:
                shutil.rmtree(prefix, ignore_errors=True)
    if not (prefix / "bin" / name).exists():
        pytest.skip(f"needs {package} from conda-forge, through micromamba")
    return prefix / "bin" / name
