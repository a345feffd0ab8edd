"""Adding and removing a gate on a running Redis, in place and by replacing the engine."""

import functools
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import frame
from harness import BUILD, ROOT


def change_ms(driver: Path, engine: str, pid: int, how: str) -> float:
    times = frame.run(driver, engine, pid, "call lookupKey", how).stdout.split()
    adding, removing = (statistics.median(map(float, times[first::2])) for first in (0, 1))
    return max(adding, removing)


frame.require("redis-server", "gcc", root=True)
with tempfile.TemporaryDirectory() as folder:
    driver = Path(folder) / "changes"
    library = [f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lgateprof"]
    frame.run("gcc -O2 -o", driver, ROOT / "bench/changes.c", library)
    command = ["redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""]
    server = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    try:
        while not (Path(folder) / "socket").exists():
            time.sleep(0.01)
        figures = frame.interleave(
            {
                f"{engine}, {how}": functools.partial(change_ms, driver, engine, server.pid, how)
                for engine in ("inline", "kernel")
                for how in ("update", "replace")
            },
            rounds=3,
        )
    finally:
        server.terminate()
        server.wait()
frame.show(figures, "ms")
for engine in "inline", "kernel":
    frame.goal(f"a change, {engine}", statistics.median(figures[f"{engine}, update"]), "ms", 50)
    frame.ratio(figures, f"{engine}, update", f"{engine}, replace")
frame.finish()
