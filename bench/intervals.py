"""The memory of `stat -I 100 --openmetrics` over time. BENCH_SECONDS=600 gives the long run."""

import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import frame

SECONDS = int(os.environ.get("BENCH_SECONDS", 30))
READINGS = 10


def resident_kib(pid: int) -> int:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


with tempfile.TemporaryDirectory() as folder:
    metrics = Path(folder, "gates.prom")
    flags = f"stat -I 100 --json -o /dev/null --openmetrics {metrics} --in step --in multiply --"
    command = frame.workload("steady", calls=10**9, rounds=2000, faults=1, pause_us=2000)
    with subprocess.Popen([frame.GATEPROF, *flags.split(), *command], process_group=0) as stat:
        try:
            readings = []
            for _ in range(READINGS):
                time.sleep(SECONDS / READINGS)
                readings.append(resident_kib(stat.pid))
            spans = re.findall(r'gateprof_spans_total{.*gate="step"} (\d+)', metrics.read_text())[0]
        finally:
            os.killpg(stat.pid, signal.SIGTERM)

print(f"{SECONDS} s of -I 100, {int(spans):,} spans a gate; resident KiB: {readings}")
frame.goal("growth after the first tenth", readings[-1] - readings[0], "KiB", at_most=512)
frame.finish()
