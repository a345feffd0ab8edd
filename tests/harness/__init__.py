"""What the end-to-end tests stand on; docs/testing.md is the manual."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
BUILD = Path(os.environ.get("GATEPROF_BUILD", ROOT / "build")).resolve()
GUESTS = ("6.1", "6.12", "arm64")
# The profiles of the modelled PMU, which an x86-64 guest loads when a test asks for one.
CPUS = ("zen", "skylake", "sapphire", "hybrid", "kvm")
