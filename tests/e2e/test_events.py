"""Event syntax: encodings against perf and against documented values, and refusals."""

import re

import pytest

import mock_sysfs
from harness.program import parse_json

FIELDS = (
    "type config config1 config2 bp_type pinned exclusive precise_ip exclude_user exclude_kernel "
    "exclude_hv exclude_idle exclude_host exclude_guest"
).split()

LIKE_PERF = """
    cycles cpu-cycles instructions cache-references cache-misses branches branch-instructions
    branch-misses bus-cycles stalled-cycles-frontend idle-cycles-backend ref-cycles
    cpu-clock task-clock page-faults faults minor-faults major-faults context-switches cs
    cpu-migrations migrations alignment-faults emulation-faults cgroup-switches dummy
    L1-dcache-loads L1-dcache-load-misses L1-dcache-stores L1-icache-load-misses l1d-miss
    LLC-prefetches LLC-store-misses dTLB-load-misses iTLB-loads branch-load-misses node-stores
    cycles:u cycles:k cycles:uk cycles:h cycles:pp cycles:uppp cycles:G cycles:H cycles:GH
    cycles:I cycles:D cycles:e instructions:kI page-faults:u cycles/period=1000/u
    r1a8 r1a8:uk r53003c mem:0x1000 mem:0x1000:x mem:0x1000/2:w:u mem:4096/8:rw
    software/config=2/ page-faults/config=3/ cpu/event=0x3c/ cpu/event=0xc0,umask=1,inv,cmask=2/u
    cpu/event=0xb7,umask=1,offcore_rsp=0x3fbc008fff/ cpu/config=0x1a8,config1=5,name=x/k
    cpu/mem-loads/pp cpu/mem-stores/ cpu/cycles-ct/ cpu/r1a8/ mem-stores cpu/event=60,edge,any/
    {cycles:k}:u {instructions}:k {page-faults}:D
""".split()


def encodings(gateprof, events, *flags, tree=None, env=None):
    """The events of a dry run, but duration_time."""
    env = ({"SYSFS_PATH": tree} if tree else {}) | (env or {})
    run = gateprof("stat --dry-run --json", ["-e", events], *flags, "-- true", env=env).check()
    return parse_json(run.stdout or run.stderr).events[1:]


def number(value):
    return int(value, 0) if isinstance(value, str) else value


def perf_encoding(machine, event, env):
    """The first attr that perf tries."""
    text = machine.run("perf stat -vv", ["-e", event], "true", env=env).stderr
    assert "perf_event_attr:" in text, text
    attr = text.split("perf_event_attr:")[1].split("-----")[0]
    found = dict(re.findall(r"(\w+)(?: \})? +(0x[0-9a-f]+|\d+)$", attr, re.MULTILINE))
    return {field: int(found.get(field, "0"), 0) for field in FIELDS}


@pytest.mark.needs("tool:perf", "root", "x86_64")
def test_encodings_equal_perfs(gateprof, machine, tmp_path):
    tree = mock_sysfs.build(tmp_path, "intel", real_cpus=True)
    ours, perfs = {}, {}
    for event in LIKE_PERF:
        (part,) = encodings(gateprof, event, tree=tree)[0].parts
        ours[event] = {field: number(part[field]) for field in FIELDS}
        perfs[event] = perf_encoding(machine, event, {"SYSFS_PATH": tree})
    assert len(ours) >= 40
    assert ours == perfs


@pytest.mark.needs("tool:perf", "root")
def test_tracepoint_ids_equal_perfs(gateprof, machine):
    script = "mount -t tracefs none /sys/kernel/tracing; perf stat -vv -e sched:sched_switch true"
    text = machine.run(["unshare", "-m", "sh", "-c", script]).check().stderr
    (event,) = encodings(gateprof, "sched:sched_switch")
    assert event.parts[0].config == re.search(r" config +(0x\w+)", text).group(1)


@pytest.mark.parametrize(
    "tree, event, parts",
    [
        ("amd", "cpu/event=0x120,umask=0x01/", [(4, 0x100000120, 0)]),
        ("amd", "cpu/event=0x28f,umask=0x03,cmask=1,inv/", [(4, 0x20180038F, 0)]),
        ("amd", "amd_df/event=0x1c7,umask=0x38/", [(113, 0x1000038C7, 0)]),
        ("amd", "amd_df/event=0x3fff/", [(113, 0x1800000F000000FF, 0)]),
        ("amd", "ibs_op/cnt_ctl=1,l3missonly=1/", [(111, 0x90000, 0)]),
        ("intel", "cpu/mem-loads,ldlat=30/", [(4, 0x1CD, 30)]),
        ("intel", "CPU/ LDLAT = 4, Mem-Loads /", [(4, 0x1CD, 4)]),
        ("intel", "cpu/topdown-total-slots/", [(4, 0x20003C, 0)]),
        ("intel", "uncore_imc/cas_count_read/", [(114, 0x304, 0), (115, 0x304, 0)]),
        ("intel", "imc/cas_count_write/", [(114, 0xC04, 0), (115, 0xC04, 0)]),
        ("intel", "cas_count_read", [(114, 0x304, 0), (115, 0x304, 0)]),
        ("intel", "uncore_imc_1/event=4,thresh=1/", [(115, 0x1000004, 0)]),
        ("hybrid", "cycles", [(0, 0xA00000000, 0), (0, 0x400000000, 0)]),
        ("hybrid", "cpu_atom/cycles/", [(0, 0xA00000000, 0)]),
        ("hybrid", "cpu_core/LLC-loads/", [(3, 0x400000002, 0)]),
        ("hybrid", "r3c", [(10, 0x3C, 0), (4, 0x3C, 0)]),
        ("hybrid", "mem-loads", [(10, 0x5D0, 3), (4, 0x1CD, 3)]),
        ("hybrid", "cpu_core/event=0x24,umask=0x17f/", [(4, 0x10000007F24, 0)]),
        ("arm64", "armv8_pmuv3_0/event=0x11,long,rdpmc/", [(10, 0x11, 3)]),
        ("arm64", "inst_retired", [(10, 8, 0), (11, 8, 0)]),
    ],
)
def test_documented_encodings(gateprof, tmp_path, tree, event, parts):
    (found,) = encodings(gateprof, event, tree=mock_sysfs.build(tmp_path, tree))
    assert [(p.type, number(p.config), number(p.config1)) for p in found.parts] == parts


def test_ibs_filters_levels_in_software(gateprof, tmp_path):
    plain, user = encodings(gateprof, "ibs_op//,ibs_op//u", tree=mock_sysfs.build(tmp_path, "amd"))
    assert (plain.parts[0].config2, user.parts[0].config2) == ("0x0", "0x1")


def test_the_most_precision_and_the_fourth_word_come_from_sysfs(gateprof, tmp_path):
    (cycles,) = encodings(gateprof, "cycles:P", tree=mock_sysfs.build(tmp_path, "intel"))
    assert cycles.parts[0].precise_ip == 3
    tree = mock_sysfs.build(tmp_path, "arm64")
    (spe,) = encodings(gateprof, "arm_spe/inv_event_filter=6/", tree=tree)
    assert spe.parts[0].config3 == "0x6"


@pytest.mark.needs("x86_64")
def test_vendor_names(gateprof):
    """Intel's manual: L2_RQSTS is event 0x24, and its umask for every miss 0x3f."""
    skylake = {"LIBPFM_FORCE_PMU": "skl"}
    for name in ("L2_RQSTS:MISS:u", "l2_rqsts.miss:u", "skl::L2_RQSTS:MISS:u"):
        (part,) = encodings(gateprof, name, env=skylake)[0].parts
        assert (part.type, number(part.config) & 0xFFFF, part.exclude_kernel) == (4, 0x3F24, 1)
    assert "L2_RQSTS:MISS" in gateprof("list events l2_rqsts", env=skylake).check().stdout


@pytest.mark.needs("root")
def test_a_glob_names_every_tracepoint_that_it_matches(gateprof):
    names = [event.name for event in encodings(gateprof, "syscalls:sys_e*_getppid")]
    assert names == ["syscalls:sys_enter_getppid", "syscalls:sys_exit_getppid"]


def test_an_event_named_twice_keeps_both_results(gateprof):
    names = [event.name for event in encodings(gateprof, "{cs,faults},{cs,duration_time}")]
    assert names == ["cs", "faults", "cs#2"]


@pytest.mark.parametrize(
    "tree, events, words",
    [
        ("intel", "cs,page-fualts", ["did you mean page-faults", "\n        ^~~~~~~~~~~\n"]),
        ("intel", "cpu/evnet=1/", ["did you mean event", "\n         ^~~~~~~\n"]),
        ("intel", "uncore_icm/event=1/", ["no PMU", "did you mean uncore_imc"]),
        ("intel", "cycles:z", ["modifiers", "\n            ^\n"]),
        ("intel", "cycles/perod=5/", ["did you mean period"]),
        ("intel", "cycles/period=x/", ["takes a number"]),
        ("intel", "cycles/period=5,freq=5/", ["not both"]),
        ("intel", "clockticks", ["uncore_imc or uncore_imc_free_running"]),
        ("intel", "cs/name=a/,faults/name=a/", ["two events are named 'a'"]),
        ("intel", "cs/name=part/,faults/on=prat/", ["no event is named 'prat'"]),
        ("intel", "syscall:read", ["a point, not an event"]),
        ("intel", "mem:0x10/3", ["1, 2, 4 or 8"]),
        ("intel", "iTLB-stores", ["no event named"]),
        ("intel", ",".join(["cs"] * 90), ["at most"]),
        ("amd", "cpu/event=0x1000/", ["largest value is 4095"]),
        ("amd", "ibs_op//", ["cannot be read as a counter"]),
        ("hybrid", "cpu/event=1/", ["cpu_atom"]),
    ],
)
def test_mistakes_are_refused_before_the_start(gateprof, tmp_path, tree, events, words):
    env = {"SYSFS_PATH": mock_sysfs.build(tmp_path, tree)}
    run = gateprof("stat", ["-e", events], "-- echo started", env=env).check(125)
    assert run.stdout == ""
    for word in words:
        assert word in run.stderr


@pytest.mark.needs("root")
def test_misspelt_tracepoints_get_the_nearest(gateprof):
    for typed in ("sched:sched_swich", "sched_switch"):
        run = gateprof("stat -e", typed, "-- true").check(125)
        assert "did you mean sched:sched_switch" in run.stderr


def test_list_shows_each_uncore_event_once(gateprof, tmp_path):
    env = {"SYSFS_PATH": mock_sysfs.build(tmp_path, "intel")}
    run = gateprof("list events --names '*/CAS_*'", env=env).check()
    assert run.stdout.split() == ["uncore_imc/cas_count_read/", "uncore_imc/cas_count_write/"]
    assert "no-such" in gateprof("list events no-such").check(125).stderr


@pytest.mark.needs("root")
def test_list_has_every_source(gateprof):
    lines = gateprof("list events").check().stdout.splitlines()
    sources = dict(line.split()[:2] for line in lines)
    assert sources["page-faults"] == "software"
    assert sources["cycles"] == "hardware"
    assert sources["sched:sched_switch"] == "tracepoint"


@pytest.mark.parametrize(
    "tree, words",
    [
        ("intel", ["config=0x1cd config1=0x1e", "precise_ip=3"]),
        ("hybrid", ["config=0x5d0 config1=0x1e", "leader=cpu_core/mem-loads-aux/"]),
        ("amd", ["ibs_op: type=111"]),
    ],
)
def test_mem_takes_the_machines_own_load_event(gateprof, tmp_path, tree, words):
    env = {"SYSFS_PATH": mock_sysfs.build(tmp_path, tree)}
    run = gateprof("record --mem --dry-run -- true", env=env).check()
    for word in words:
        assert word in run.stdout + run.stderr


@pytest.mark.needs("root", "msr", "two-cpus")
def test_big_little_counts_where_a_generic_event_cannot_name_its_pmu(stat, workload, tmp_path):
    """Both kinds pose as the TSC, whose driver takes no such event, as Arm's took none in 6.1."""
    number = (mock_sysfs.REAL / "msr/type").read_text().strip()
    msr = {"type": number, "events/cpu_cycles": "config=0"}
    kinds = {"armv8_cortex_a53": {**msr, "cpus": "0"}, "armv8_cortex_a72": {**msr, "cpus": "1"}}
    env = {"SYSFS_PATH": mock_sysfs.build(tmp_path, "msr-uncore", extra=kinds)}
    result = stat(None, "-C 0 -e cycles,msr/tsc/", workload("timed", calls=5, us=40000), env=env)
    events = result.whole.events
    assert events["cycles"].total == pytest.approx(events["msr/tsc/"].total, rel=0.3)


def test_an_spe_period_is_raised_to_the_least_that_the_core_can_do(gateprof, tmp_path):
    tree = mock_sysfs.build(tmp_path, "arm64")
    mock_sysfs.write(tree / "bus/event_source/devices/arm_spe_0/caps/min_interval", 1024)
    run = gateprof("record --dry-run -c 512 -e arm_spe// -- true", env={"SYSFS_PATH": tree})
    assert "raised from 512 to 1024" in run.check().stdout + run.stderr
