"""The reader, on other people's recordings and on files built byte by byte."""

import json
import os
import random
import struct
import subprocess
import time

import perf_file as pf
import pytest
from harness import ROOT, SHARED
from harness.program import parse_json
from perf_file import PerfFile, gated_example

MANIFEST = SHARED / "perfdata" / "manifest.json"
PUBLIC = json.loads(MANIFEST.read_text()) if MANIFEST.exists() else [{"file": "absent"}]


@pytest.fixture
def read(gateprof, tmp_path):
    """read("report --json", bytes or PerfFile) runs the command on that file."""

    def run(command, content):
        path = tmp_path / "a recording.data"
        path.write_bytes(content.file() if isinstance(content, PerfFile) else content)
        return gateprof(command, "-i", path)

    return run


def document(run):
    return parse_json(run.check().stdout)


def samples(run):
    return [parse_json(line) for line in run.check().stdout.splitlines()]


def plain(count=3, **options):
    file = PerfFile(**options)
    file.event("cpu-clock")
    for _ in range(count):
        file.sample()
    return file


@pytest.mark.parametrize("entry", PUBLIC, ids=lambda entry: entry["file"])
def test_public_recordings_give_their_manifests_counts(gateprof, shared, entry):
    path = shared / "perfdata" / entry["file"]
    report = document(gateprof("report --json -i", path))
    events = [event for event in report.events if event.samples]
    found = {e.name: {"samples": e.samples, "period": e.period} for e in events}
    assert found == entry["events"]
    assert (report.cut_short, report.unknown_records) == (False, 0)
    assert not any("malformed" in warning for warning in report.warnings)
    for event in events:
        assert sum(row.period for row in event.rows) == event.period
    assert len(samples(gateprof("script --json -i -", stdin=path))) == report.samples


def test_public_payloads_are_decoded_by_their_event(gateprof, shared):
    def first(name):
        return samples(gateprof("script --json -i", shared / "perfdata" / name))[0]

    switch = first("tracepoints-6.6.data").raw
    assert (switch.kind, switch.fields.next_comm) == ("tracepoint", "migration/0")
    assert first("raw-callchain-branch-3.4.data").raw.kind == "unknown"
    assert first("branch-4.14.data").branches[0]["from"] == "0xffffffffb4208e16"
    assert first("mem-weight-struct-5.17.data").latency >= 64


def test_the_stored_recording_of_format_1_still_opens(gateprof):
    report = document(gateprof("report --json -i", ROOT / "tests/formats/recording-1.data"))
    assert [(e.name, e.samples) for e in report.events] == [("cpu-clock", 7), ("offcpu-time", 1)]
    assert [(gate.name, gate.spans) for gate in report.gates] == [("parse", 3), ("commit", 1)]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("form", ["file", "pipe"])
def test_byte_order_and_mode_change_nothing(read, order, form):
    expected = read("script --json", gated_example()).check().stdout
    assert len(expected.splitlines()) == 8
    assert read("script --json", getattr(gated_example(order), form)()).check().stdout == expected


@pytest.mark.parametrize("form", ["file", "pipe"])
def test_either_mode_can_come_through_a_pipe(gateprof, form):
    content = getattr(gated_example(), form)()
    command = [gateprof.path, "script", "--json", "-i", "-"]
    done = subprocess.run(command, input=content, capture_output=True)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 8)


@pytest.mark.parametrize("kind", [81, 83])
def test_records_may_straddle_compressed_ones(read, kind):
    file = plain(500)
    data = b"".join(file.records)
    # A zstd frame of one stored block, which needs no compressor.
    packed = b"\x28\xb5\x2f\xfd\x00\x58" + (len(data) << 3).to_bytes(3, "little") + data
    file.records = []
    for at in range(0, len(packed), 1001):
        part = packed[at:][:1001]
        if kind == 81:
            file.records.append(file.pack("IHH", 81, 0, 8 + len(part)) + part)
        else:
            file.record(83, file.pack("Q", len(part)) + part)
        file.end_round()
    report = document(read("report --json", file))
    assert (report.samples, report.cut_short) == (500, False)


def test_unknown_records_are_skipped_and_counted(read):
    file = plain(1)
    for kind in (50, 120, 0x8001):
        file.record(kind, b"x" * 24)
    file.fact(999)
    file.sample()
    run = read("report --json", file)
    assert (document(run).samples, document(run).unknown_records) == (2, 4)
    assert "unknown type, skipped: 4" in run.stderr


def test_a_newer_format_is_refused_by_name(read):
    file = plain(0)
    file.begin(version=2)
    file.sample()
    assert "format 2" in read("report", file).check(125).stderr


@pytest.mark.parametrize(
    "content, cause",
    [(b"", "empty"), (b"hello, world\n" * 9, "not a perf.data"), (b"\x1f\x8b\x08", "gunzip")],
)
def test_other_files_are_refused_with_the_cause(read, content, cause):
    assert cause in read("report", content).check(125).stderr


def test_samples_come_in_time_order_across_rounds(read):
    chance = random.Random(4)
    file, times = plain(0), []
    for start in range(1000, 21000, 1000):
        # A CPU that was emptied early in the last round has records from before that round's end.
        for _ in range(3):
            for moment in sorted(chance.sample(range(start - 900, start + 1000), 20)):
                times.append(moment)
                file.sample(time=moment)
        file.sample(time=start + 1000)
        times.append(start + 1000)
        file.end_round()
    assert [sample.time for sample in samples(read("script --json", file))] == sorted(times)


def test_maps_and_names_follow_time_fork_and_exec(read):
    file = plain(0)
    file.comm("parent")
    file.mmap("[old]", 0x1000, 0x3000)
    file.fork(8, parent=7)
    file.sample(0x2000, time=9000)
    file.mmap("[new]", 0x2000, time=5000)
    file.sample(0x2000, time=4000)
    file.sample(0x3000, time=10000)
    file.sample(0x2000, pid=8)
    file.comm("child", pid=8, misc=1 << 13)
    file.mmap("[other]", 0x2000, pid=8)
    file.sample(0x2000, pid=8)
    file.sample(0x9000, pid=8)
    assert [(s.comm, s.object) for s in samples(read("script --json", file))] == [
        ("parent", "[old]"),
        ("parent", "[new]"),
        ("parent", "[old]"),
        ("parent", "[old]"),
        ("child", "[other]"),
        ("child", "[unknown]"),
    ]


def test_a_deferred_user_stack_joins_its_samples(read):
    file = PerfFile()
    file.event("cpu-clock", pf.BASIC | pf.CALLCHAIN)
    kernel = 0xFFFFFFFF81000000
    for cookie in (5, 5, 6):
        chain = [pf.CONTEXT_KERNEL, kernel, pf.CONTEXT_DEFERRED, cookie]
        file.sample(kernel, mode=pf.KERNEL, chain=chain)
    file.side(22, file.words([5, 2, 0x1000, 0x2000]))
    assert [len(sample.stack) for sample in samples(read("script --json", file))] == [3, 3, 1]


def test_losses_are_counted_once(read):
    file = plain()
    file.side(2, file.words([100, 40]))
    file.side(5, file.words([0, 100, 100]))
    file.side(13, file.words([40]), time=0)
    report = document(read("report --json", file))
    assert (report.lost, report.throttled) == (40, 1)
    assert "40 lost" in read("report", file).stdout


def test_an_unfinished_file_keeps_its_names_and_says_so(read):
    file = gated_example()
    del file.records[-8:]
    run = read("report --json", file.file(finished=False)[:-5])
    report = document(run)
    assert report.cut_short and "cut short" in run.stderr
    assert [(e.name, e.samples) for e in report.events] == [("cpu-clock", 6), ("offcpu-time", 1)]
    assert [gate.name for gate in report.gates] == ["parse", "commit"]


def test_gates_contexts_and_spans_reach_script(read):
    lines = samples(read("script --json", gated_example()))
    assert (lines[0].gates, lines[0].context) == ({"parse": 1}, "softirq")
    assert (lines[-1].gates, lines[-1].context) == ({"parse": 3, "commit": 1}, "task")
    assert len(samples(read("script --json --gate commit", gated_example()))) == 3
    for command in ("script", "report"):
        assert "commit" in read(f"{command} --gate comit", gated_example()).check(125).stderr


def test_the_slowest_spans_have_profiles_of_their_own(read):
    parse = document(read("report --json --top 2", gated_example())).gates[0]
    assert [(span.span, span.duration) for span in parse.top] == [(2, 9_000_000), (3, 3_000_000)]
    slowest = parse.top[0]
    assert (slowest.on_cpu, slowest.off_cpu, slowest.show) == (3e6, 6e6, {"arg0": "0x2"})
    assert [event.rows[0].object for event in slowest.events] == ["[slow]", "[sleep]"]
    text = read("report", gated_example()).check().stdout
    assert "9.00ms; about 3.00ms on the CPU, 6.00ms off it; arg0 = 0x2" in text
    assert "[main] > [slow] > [sleep]" in text


def test_the_exact_count_is_shown_and_warned_of_only_beyond_chance(read):
    agreeing = read("report --gate parse", gated_example()).check().stdout
    assert "estimated 7.00ms; counted exactly: 7.10ms" in agreeing
    assert "warning" not in agreeing and "5 more fell in the probes' own code" in agreeing
    assert "beyond chance" in read("report --gate commit", gated_example()).check().stdout
    event = document(read("report --json --gate commit", gated_example())).events[0]
    assert (event.samples, event.period, event.counted, event.disagrees) == (3, 3e6, 9e7, True)


def test_perfs_habitual_flags_work_or_say_what_does(read):
    assert "call tree" in read("report --stdio -g graph,caller", gated_example()).check().stdout
    assert "call tree" in read("report -g --stdio", gated_example()).check().stdout
    flat = read("report --stdio -g none", gated_example()).check().stdout
    assert "call tree" not in flat and "children" in flat
    assert "--callers" in read("report -g callee", gated_example()).check(125).stderr


def test_self_and_children_agree_with_a_plain_count(read):
    chance = random.Random(1)
    file = PerfFile()
    file.event("cpu-clock", pf.BASIC | pf.CALLCHAIN)
    for number in range(1, 9):
        file.mmap(f"[{number}]", number << 12)
    stacks = [
        (chance.randrange(1, 99), chance.choices(range(1, 9), k=chance.randrange(1, 7)))
        for _ in range(500)
    ]
    for period, stack in stacks:
        ip, *callers = [(number << 12) + chance.randrange(1, 4) for number in stack]
        file.sample(ip, period=period, callers=callers)
    rows = document(read("report --json", file)).events[0].rows
    assert [row.period for row in rows] == sorted((row.period for row in rows), reverse=True)
    assert {row.object: (row.period, row.children.period) for row in rows} == {
        f"[{number}]": (
            sum(period for period, stack in stacks if stack[0] == number),
            sum(period for period, stack in stacks if number in stack),
        )
        for number in range(1, 9)
    }
    assert "children" not in document(read("report --json --no-children", file)).events[0].rows[0]


def test_sort_keys_take_any_spacing_and_case(read):
    rows = document(read("report --json --sort ' Gate, CONTEXT'", gated_example())).events[0].rows
    assert sorted((row.gate, row.context, row.samples) for row in rows) == [
        ("commit", "task", 3),
        ("parse", "softirq", 1),
        ("parse", "task", 6),
    ]
    assert "the keys are" in read("report --sort colour", plain()).check(125).stderr


def test_script_fields_can_be_chosen_added_and_removed(read):
    assert read("script -F tid,period", plain(1)).check().stdout.split() == ["7", "1000"]
    assert set(samples(read("script --json -F time,+pid", plain(1)))[0]) == {"time", "pid"}
    assert "time" not in samples(read("script --json -F -time", plain(1)))[0]
    assert "the fields are" in read("script -F colour", plain()).check(125).stderr


def test_text_from_the_file_stays_text(read):
    file = PerfFile()
    file.event("ev\x1b[2J")
    file.comm(b'a"\\\x1b]0;\n\xff')
    file.mmap("/no/such\x1b[31m", 0x1000)
    file.sample()
    for command in ("script", "report --sort comm,object"):
        run = read(command, file).check()
        assert "\x1b" not in run.stdout + run.stderr and "\\x1b" in run.stdout
    assert samples(read("script --json", file))[0].comm == 'a"\\\x1b]0;\n\ufffd'


@pytest.mark.parametrize(
    "arch, names",
    [
        ("x86_64", ["ax", "ip"]),
        ("aarch64", ["x0", "x8"]),
        ("armv7l", ["r0", "r8"]),
        ("riscv64", ["reg0", "reg8"]),
    ],
)
def test_registers_have_the_names_of_the_files_architecture(read, arch, names):
    file = PerfFile(arch=arch)
    file.event("cycles", pf.BASIC | pf.REGS_USER, regs=0x101)
    file.sample(regs=[42, 2**64 - 1])
    regs = samples(read("script --json", file))[0].regs
    assert regs == dict(zip(names, ["0x2a", "0xffffffffffffffff"]))


def test_list_regs_has_a_table_for_each_architecture(gateprof):
    def names(arch):
        return [line.split()[0] for line in gateprof("list regs", arch).check().stdout.splitlines()]

    assert names("x86-64")[:3] == ["ax", "bx", "cx"] and len(names("x86-64")) == 24
    assert names("arm64")[29:33] == ["x29", "lr", "sp", "pc"]
    gateprof("list regs vax").check(125)


def test_bpf_output_is_not_taken_for_a_tracepoint(read):
    file = PerfFile()
    file.event("bpf-output", pf.BASIC | pf.RAW, config=10)
    file.sample(raw=b"hi\0\0")
    raw = samples(read("script --json", file))[0].raw
    assert raw == {"kind": "bpf_output", "fields": {"text": "hi", "bytes": "68690000"}}


# Registers that perf printed, with its decoding of them, in the patches that added IBS to it (A,
# B), in perf-amd-ibs(1) (C) and in a dump from a Genoa machine (D). Unpublished ones are 0.
OPS = {
    "A": (0x3FF, 0x9E009E8968, 0x56016B2EA73D, 0xB0002, 2, 0xC60002, 0x7F133C319CE0, 0x270485CE0),
    "B": (0xBFF, 0x4500070008, 0, 0x710002, 2, 0x681D1700A1, 0, 0),
    "C": (0xBFF, 0x2C30006186A, 0xFFFFFFFF8204AEA7, 0x10002550001, 0x13, 0x31960092)
    + (0xFF110008A5398920, 0x8A5398920),
    "D": (0xBFF, 0x5410007F424, 0xFFFFFFFF81143526, 0x4F70200, 0x23, 0x1DC14D700A1)
    + (0xFFFF899F7C3B5784, 0x11F7C3B5784, 0xFFFFFFFF81143534),
}
OP_NUMBERS = "period current_count completion_to_retire tag_to_retire data_src width".split()
OP_NUMBERS += ["open_requests", "dc_miss_latency"]
MISSED = "l3_miss_only load l1_tlb_hit_1g dc_miss no_mab l2_miss"
OP_VALUES = {
    "A": ([10000000, 158, 2, 11, 2, 4, 0, 0], "counts_ops store", "a cache in this node"),
    "B": ([128, 69, 2, 113, 2, 8, 7, 104], MISSED, "another complex's cache, same node"),
    "C": (
        [100000, 707, 1, 597, 3, 32, 12, 0],
        "microcode remote_node store l1_tlb_hit_2m dc_miss l2_miss",
        "DRAM",
    ),
    "D": ([1000000, 1345, 512, 1271, 3, 4, 5, 476], MISSED, "DRAM"),
}


def ibs_file(pmu, *payloads, cpuid="AuthenticAMD,25,17,1"):
    file = PerfFile()
    file.pmus(**{"cpu": 4, pmu: 11})
    file.features[pf.CPUID] = file.string(cpuid)
    file.event(f"{pmu}//", pf.BASIC | pf.RAW, type=11)
    for caps, *registers in payloads:
        file.sample(raw=struct.pack(f"<I{len(registers)}Q", caps, *registers))
    return file


def flags_of(fields):
    return {name for name, value in fields.items() if value is True}


@pytest.mark.parametrize("name", OPS)
def test_ibs_ops_decode_to_their_published_values(read, name):
    raw = samples(read("script --json", ibs_file("ibs_op", OPS[name])))[0].raw
    numbers, flags, source = OP_VALUES[name]
    assert raw.kind == "ibs_op"
    assert [raw.fields[key] for key in OP_NUMBERS] == numbers
    assert (flags_of(raw.fields), raw.fields.source) == (set(flags.split()), source)
    assert raw.fields.linear_address == hex(OPS[name][6])
    assert "branch_target" not in raw.fields


def test_ibs_fetches_decode_to_their_published_values(read):
    a = (0x3FF, 0x02170007FFFFFFFF, 0x56016B2EAD40, 0x115CEDFD40, 0)
    b = (0xBFF, 0x3C1F00C700080008, 0, 0, 0)
    lines = samples(read("script --json", ibs_file("ibs_fetch", a, b)))
    a, b = (line.raw.fields for line in lines)
    assert (a.period, a.count, a.latency, a.page_size) == (1048560, 1048560, 7, "4K")
    assert (a.physical_address, flags_of(a)) == ("0x115cedfd40", {"complete", "randomized"})
    assert (b.period, b.count, b.latency) == (128, 128, 199)
    assert flags_of(b) == set("complete ic_miss l2_miss l3_miss_only op_cache_miss l3_miss".split())


def test_only_a_valid_payload_of_an_ibs_unit_is_ibs(read):
    invalid = (0xBFF, 0, *OPS["D"][2:])
    for file in (ibs_file("msr", OPS["D"]), ibs_file("ibs_op", invalid, OPS["D"][:3])):
        assert {line.raw.kind for line in samples(read("script --json", file))} == {"unknown"}


def test_zen3s_erratum_voids_what_lies_beyond_l1(read):
    file = ibs_file("ibs_op", OPS["D"], cpuid="AuthenticAMD,25,1,1")
    sample = samples(read("script --json", file))[0]
    assert not {"data_src", "l2_miss", "open_requests"} & set(sample.raw.fields)
    assert sample.data_source == "LFB hit"


def test_ibs_ops_reach_the_memory_report(read):
    file = ibs_file("ibs_op", *OPS.values(), OPS["D"])
    levels = document(read("report --mem --json", file)).events[0].levels
    assert {row.data_source: (row.samples, row.get("latency")) for row in levels} == {
        "RAM hit": (2, 476),
        "remote cache hit": (1, 104),
        "L1 hit": (1, None),
        None: (1, None),
    }
    text = read("report --mem", file).check().stdout
    assert "256-511" in text and "no count of all cache misses" in text
    assert "record with --mem" in read("report --mem", plain()).check(125).stderr


def spe_file():
    """Three loads by thread 8 of process 7, as Arm's SPE reports them; a tick is 2 ns."""
    file = PerfFile(arch="aarch64")
    file.pmus(arm_spe_0=9)
    file.event("arm_spe_0//", type=9)
    file.record(79, file.words([1, 4, 0, 0, 0, 1]))
    file.record(70, file.words([4, 9, 1]))
    file.mmap("[code]", 0x1000)
    file.side(3, file.pack("II", 7, 8) + b"worker\0")
    packets = b""
    for number, events in enumerate((0x006, 0x10E, 0x30E), 1):
        packets += struct.pack("<BQBI", 0xB0, 1 << 63 | 0x1000 + 4 * number, 0x64, 8)
        packets += struct.pack("<BBBHBH", 0x49, 0, 0x52, events, 0x98, 100 * number)
        packets += struct.pack("<BQxxBQ", 0xB2, 0x5A << 56 | 0x9000, 0x71, 5000 * number)
    packets = pf.padded(packets)
    file.record(71, file.pack("QQQIIII", len(packets), 0, 0, 0, pf.ALL, 1, 0))
    file.records.append(packets)
    return file


def test_spe_operations_become_memory_samples(read):
    lines = samples(read("script --json", spe_file()))
    assert [(s.time, s.ip, s.latency, s.data_source) for s in lines] == [
        (10000, "0x1004", 100, "L1 hit"),
        (20000, "0x1008", 200, "L3 hit"),
        (30000, "0x100c", 300, "L3 miss"),
    ]
    origins = {(s.pid, s.tid, s.comm, s.cpu, s.object, s.addr) for s in lines}
    assert origins == {(7, 8, "worker", 1, "[code]", "0x9000")}


def test_a_sleep_is_billed_to_the_user_code_that_blocked(read):
    file = PerfFile()
    file.event("offcpu-time", pf.BASIC | pf.CALLCHAIN, config=10)
    file.mmap("[sleeper]", 0x1000)
    scheduler = [pf.CONTEXT_KERNEL, 0xFFFFFFFF81000000]
    file.sample(scheduler[1], mode=pf.KERNEL, period=9, chain=[*scheduler, pf.CONTEXT_USER, 0x1000])
    file.sample(scheduler[1], mode=pf.KERNEL, period=1, chain=scheduler)
    rows = document(read("report --json", file)).events[0].rows
    assert {row.object: row.period for row in rows} == {"[sleeper]": 9, "[kernel.kallsyms]": 1}


def test_a_long_read_shows_progress_only_on_a_terminal(gateprof):
    content = plain(20000).pipe()
    for on_terminal in (True, False):
        ours, theirs = os.openpty() if on_terminal else os.pipe()
        command = [gateprof.path, "report", "-i", "-"]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": theirs}
        with subprocess.Popen(command, **streams) as process:
            # More than a pipe holds, so the reading has begun when the pause does.
            process.stdin.write(content[:400_000])
            time.sleep(0.6)
            process.stdin.write(content[400_000:])
        os.write(theirs, b"end")
        assert (b"reading samples" in os.read(ours, 4096)) == on_terminal
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize("command", ["report", "script"])
def test_output_that_cannot_be_written_is_an_error(gateprof, machine, command):
    script = f'"$0" {command} -i "$1" >/dev/full'
    run = machine.run(["sh", "-c", script, gateprof.path, ROOT / "tests/formats/recording-1.data"])
    assert "No space left" in run.check(125).stderr


def test_untagged_user_code_is_the_tasks_only_in_our_own_files(read):
    file = plain(0)
    file.begin()
    file.sample()
    file.sample(mode=pf.KERNEL)
    assert [line.get("context") for line in samples(read("script --json", file))] == ["task", None]
    assert "context" not in samples(read("script --json", plain()))[0]


def test_sort_by_pid_has_a_row_for_each_thread_as_in_perf(read):
    file = plain(0)
    for tid in (7, 8, 8):
        file.record(9, file.pack("QQIIQQ", 100, 0x1000, 7, tid, file.tick(None), 1000), pf.USER)
    rows = document(read("report --json --sort pid", file)).events[0].rows
    assert [(row.pid, row.tid, row.samples) for row in rows] == [(7, 8, 2), (7, 7, 1)]
    (row,) = document(read("report --json --sort process", file)).events[0].rows
    assert (row.pid, row.samples) == (7, 3)
    rows = document(read("report --json --sort +tid", file)).events[0].rows
    assert [(row.symbol, row.tid) for row in rows] == [("[unknown]", 8), ("[unknown]", 7)]


def test_script_fields_can_be_chosen_for_one_type_of_event(read):
    file = plain(1)
    file.sample(event=file.event("cycles", type=0), period=5)
    assert read("script -F tid -F hw:period", file).check().stdout.split() == ["7", "5"]
    assert read("script -F period -F sw:", file).check().stdout.split() == ["5"]
    assert read("script --ns -F time -F hw:", file).check().stdout.split() == ["0.000002000:"]
    assert "the types are" in read("script -F soft:tid", file).check(125).stderr
    assert "no sample has the field 'cpu'" in read("script -F tid,cpu", file).check().stderr


def test_a_piped_recording_wins_over_an_old_perf_data(gateprof, machine, tmp_path):
    (tmp_path / "perf.data").write_bytes(plain(3).file())
    (tmp_path / "piped").write_bytes(plain(5).pipe())
    for writer, count in ("cat piped", 5), ("echo other input", 3), ("true", 3):
        command = ["sh", "-c", f'{writer} | "$0" report --json', gateprof.path]
        assert document(machine.run(command, cwd=tmp_path)).samples == count


def test_a_file_that_is_cut_short_has_at_least_its_spans(read):
    assert "'parse': 3 spans" in read("report", gated_example()).check().stdout
    file = gated_example()
    file.records.pop()
    assert "'parse': at least 3 spans" in read("report", file.file(finished=False)).check().stdout
