"""Trees for SYSFS_PATH that describe machines we do not have, with the files their drivers print.

build(tmp_path, "intel") returns the tree. Only "msr-uncore" can really count: its memory
controllers have the type of this machine's msr PMU, so each counts the TSC.
"""

from pathlib import Path

REAL = Path("/sys/bus/event_source/devices")
MIB = {"scale": "6.103515625e-5", "unit": "MiB"}
JOULES = {"scale": "2.3283064365386962890625e-10", "unit": "Joules"}


def formats(**bits):
    return {f"format/{name}": value for name, value in bits.items()}


def event(name, terms, **details):
    extra = {f"events/{name}.{key}": value for key, value in details.items()}
    return {f"events/{name}": terms, **extra}


X86 = formats(
    event="config:0-7", umask="config:8-15", edge="config:18", inv="config:23", cmask="config:24-31"
)
INTEL = {
    **X86,
    **formats(pc="config:19", offcore_rsp="config1:0-63", ldlat="config1:0-15"),
    **event("cpu-cycles", "event=0x3c"),
    **event("instructions", "event=0xc0"),
    **event("mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
    **event("mem-stores", "event=0xd0,umask=0x82"),
    "caps/max_precise": "3",
}
IMC = {
    **formats(event="config:0-7", umask="config:8-15", edge="config:18", thresh="config:24-31"),
    **event("clockticks", "event=0x00,umask=0x00"),
    **event("cas_count_read", "event=0x04,umask=0x03", **MIB),
    **event("cas_count_write", "event=0x04,umask=0x0c", **MIB),
}
POWER = {**formats(event="config:0-7"), **event("energy-pkg", "event=0x02", **JOULES)}
ARM = {
    **formats(event="config:0-15", long="config1:0", rdpmc="config1:1", threshold="config1:5-16"),
    **event("cpu_cycles", "event=0x0011"),
    **event("inst_retired", "event=0x0008"),
}


def intel():
    """Two Skylake sockets of 18 cores."""
    pmus = {
        "cpu": {
            "type": 4,
            **INTEL,
            **formats(any="config:21", in_tx="config:32", in_tx_cp="config:33"),
            **event("cycles-ct", "event=0x3c,in_tx=1,in_tx_cp=1"),
            **event("topdown-total-slots", "event=0x3c,umask=0x0,any", scale="2"),
        },
        "uncore_imc_0": {"type": 114, "cpumask": "0,18", **IMC},
        "uncore_imc_1": {"type": 115, "cpumask": "0,18", **IMC},
        "uncore_imc_free_running_0": {
            "type": 116,
            "cpumask": "0,18",
            **formats(event="config:0-7", umask="config:8-15"),
            **event("data_read", "event=0xff,umask=0x20", **MIB),
            **event("clockticks", "event=0xff,umask=0x10"),
        },
        "power": {"type": 117, "cpumask": "0,18", **POWER},
    }
    return pmus, [(cpu // 18, 0, cpu % 18, cpu // 18) for cpu in range(36)]


def amd():
    """One socket of four dies, whose kernel wrongly names an owner of `power` on each."""
    ibs = {"format/swfilt": "config2:0", "caps/zen4_ibs_extensions": "1"}
    pmus = {
        "cpu": {
            "type": 4,
            **X86,
            **formats(event="config:0-7,32-35"),
            **event("cpu-cycles", "event=0x76"),
            **event("ref-cycles", "event=0x120,umask=0x01"),
            "caps/max_precise": "0",
        },
        "ibs_fetch": {"type": 110, **ibs, **formats(rand_en="config:57", l3missonly="config:59")},
        "ibs_op": {
            "type": 111,
            **ibs,
            **formats(cnt_ctl="config:19", l3missonly="config:16", ldlat="config1:0-11"),
        },
        "amd_l3": {
            "type": 112,
            "cpumask": "0,8,16,24",
            **formats(event="config:0-7", umask="config:8-15", threadmask="config:56-63"),
        },
        "amd_df": {
            "type": 113,
            "cpumask": "0",
            **formats(event="config:0-7,32-35,59-60", umask="config:8-15"),
        },
        "power": {"type": 117, "cpumask": "0,8,16,24", **POWER},
    }
    return pmus, [(0, cpu // 8, cpu, cpu // 8) for cpu in range(32)]


def hybrid():
    both = {**INTEL, **formats(umask="config:8-15,40-47")}
    pmus = {
        "cpu_core": {
            "type": 4,
            "cpus": "0-3",
            **both,
            **event("slots", "event=0x00,umask=0x4"),
            **event("mem-loads-aux", "event=0x03,umask=0x82"),
        },
        "cpu_atom": {
            "type": 10,
            "cpus": "4-11",
            **both,
            **event("mem-loads", "event=0xd0,umask=0x5,ldlat=3"),
        },
    }
    return pmus, [(0, 0, cpu // 2 if cpu < 4 else cpu, 0) for cpu in range(12)]


def arm64():
    pmus = {
        "armv8_pmuv3_0": {"type": 10, "cpus": "0-3", **ARM},
        "armv8_pmuv3_1": {"type": 11, "cpus": "4-5", **ARM},
        "arm_spe_0": {
            "type": 112,
            "cpumask": "0-5",
            **formats(ts_enable="config:0", load_filter="config:33", min_latency="config2:0-11"),
            **formats(inv_event_filter="config3:0-63"),
        },
    }
    return pmus, [(0, 0, cpu, 0) for cpu in range(6)]


def msr_uncore():
    """This machine's CPUs, with two memory controllers that CPU 0 owns."""
    imc = {
        "type": (REAL / "msr/type").read_text().strip(),
        **formats(event="config:0-63"),
        **event("cas_count_read", "event=0x00", **MIB),
        **event("clockticks", "event=0x00"),
    }
    pmus = {f"uncore_imc_{n}": {**imc, "cpumask": "0"} for n in (0, 1)}
    return {**pmus, "msr": {"type": imc["type"], **event("tsc", "config=0")}}, None


MACHINES = {"intel": intel, "amd": amd, "hybrid": hybrid, "arm64": arm64, "msr-uncore": msr_uncore}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def write_cpus(folder, places):
    """`places` has each CPU's (socket, die, core, L3)."""
    for name in ("online", "possible", "present"):
        write(folder / name, f"0-{len(places) - 1}")
    for cpu, (socket, die, core, cache) in enumerate(places):
        sharing = ",".join(str(other) for other, place in enumerate(places) if place[3] == cache)
        write(folder / f"cpu{cpu}/topology/physical_package_id", socket)
        write(folder / f"cpu{cpu}/topology/die_id", die)
        write(folder / f"cpu{cpu}/topology/core_id", core)
        write(folder / f"cpu{cpu}/cache/index3/shared_cpu_list", sharing)


def build(folder, machine, *, real_cpus=False, extra=None):
    """`extra` adds PMUs, as {name: {file: text}}. `real_cpus` keeps this machine's topology."""
    root = folder / f"sys-{machine}"
    pmus, places = MACHINES[machine]()
    fixed = {"software": {"type": 1}, "tracepoint": {"type": 2}, "breakpoint": {"type": 5}}
    for pmu, files in (fixed | pmus | (extra or {})).items():
        for name, text in files.items():
            write(root / "bus/event_source/devices" / pmu / name, text)
    if places and not real_cpus:
        write_cpus(root / "devices/system/cpu", places)
    elif not (root / "devices").exists():
        (root / "devices").symlink_to("/sys/devices")
    return root
