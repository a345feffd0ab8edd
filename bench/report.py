"""report on a million samples with call stacks, beside perf report, on a tenth, and on a few."""

import json
import tempfile
from pathlib import Path
from typing import Callable

import frame

SAMPLES = 1_000_000
OURS, TENTH, PERF = "gateprof report", "gateprof report, a tenth", "perf report --stdio"


def record(path: Path, faults: int) -> None:
    maze = frame.workload("maze", flags="-fno-omit-frame-pointer", faults=faults)
    frame.run("perf record -q -N -m 32M -g -e page-faults:u -c 1 -o", path, maze)
    report = json.loads(frame.run(frame.GATEPROF, "report --json -i", path).stdout)
    frame.goal("samples recorded", report["samples"], "", at_least=0.99 * faults)


def small_recording(folder: str) -> None:
    path, orders = Path(folder, "few.data"), Path(__file__).parents[1] / "examples" / "orders.sql"
    frame.run(frame.GATEPROF, "record -g -o", path, "-- sqlite3 :memory:", stdin=orders)
    ours, peer = f"{OURS}, under a second of SQLite", f"{PERF}, the same"
    seconds = frame.interleave(
        {
            ours: lambda: frame.run(frame.GATEPROF, "report -i", path).wall_s,
            peer: lambda: frame.run("perf report --stdio -i", path).wall_s,
        },
        rounds=9,
    )
    frame.show(seconds, "s")
    frame.ratio(seconds, ours, peer, at_most=1)


def main() -> None:
    frame.require("perf", "sqlite3", "time", root=True)
    peaks: dict[str, list[float]] = {OURS: [], TENTH: [], PERF: []}

    def case(name: str, *command: str | Path) -> Callable[[], float]:
        def measure() -> float:
            # A child of Python starts with Python's own peak; one of time(1) does not.
            run = frame.run("time -f %M", *command)
            peaks[name].append(int(run.stderr.split()[-1]) / 1024)
            return run.wall_s

        return measure

    with tempfile.TemporaryDirectory() as folder:
        small_recording(folder)
        large, small = Path(folder, "large.data"), Path(folder, "small.data")
        record(large, SAMPLES)
        record(small, SAMPLES // 10)
        cases = {
            OURS: case(OURS, frame.GATEPROF, "report -i", large),
            TENTH: case(TENTH, frame.GATEPROF, "report -i", small),
            PERF: case(PERF, "perf report --stdio -i", large),
        }
        seconds = frame.interleave(cases, rounds=3)
    frame.show(seconds, "s")
    frame.ratio(seconds, PERF, OURS, at_least=3)
    frame.ratio(seconds, OURS, TENTH, at_most=11)
    frame.show(peaks, "MiB")
    frame.ratio(peaks, OURS, PERF, at_most=1)
    frame.finish()


main()
