"""Builds perf.data files byte by byte, for hardware and accidents that tests cannot have."""

import platform
import struct

IP, TID, TIME, ADDR, READ, CALLCHAIN, ID, CPU, PERIOD = (1 << bit for bit in range(9))
RAW, REGS_USER, STACK_USER, IDENTIFIER = 1 << 10, 1 << 12, 1 << 13, 1 << 16
BASIC = IDENTIFIER | IP | TID | TIME | PERIOD
KERNEL, USER = 1, 2
CONTEXT_KERNEL, CONTEXT_USER, CONTEXT_DEFERRED = (2**64 - n for n in (128, 512, 640))
HOSTNAME, OSRELEASE, ARCH, CPUID, EVENT_DESC, PMU_MAPPINGS = 3, 4, 6, 9, 12, 16
ALL = 2**32 - 1
ATTR_BYTES = 128


def padded(data, multiple=8):
    return data + bytes(-len(data) % multiple)


def text(string):
    return (string if isinstance(string, bytes) else string.encode()) + b"\0"


class PerfFile:
    """Events, records and features are added in turn; file() and pipe() give the bytes."""

    def __init__(self, order="<", arch="x86_64", host=platform.node()):
        self.order = order
        self.events = []
        self.records = []
        self.features = {HOSTNAME: self.string(host), ARCH: self.string(arch)}
        self.time = 1000

    def pack(self, layout, *values):
        return struct.pack(self.order + layout, *values)

    def string(self, string):
        data = padded(text(string))
        return self.pack("I", len(data)) + data

    def words(self, values):
        return self.pack(f"{len(values)}Q", *values)

    def event(self, name, fields=BASIC, type=1, config=0, regs=0):
        """Returns its number; its id is 100 more."""
        sample_id_all = b"\0\0\x04" if self.order == "<" else b"\0\0\x20"
        attr = self.pack("IIQQQQ", type, ATTR_BYTES, config, 1000, fields, 0) + sample_id_all
        attr = padded(attr.ljust(80, b"\0") + self.pack("Q", regs), ATTR_BYTES)
        self.events.append((name, fields, attr))
        return len(self.events) - 1

    def pmus(self, **types):
        entries = [self.pack("I", type) + self.string(name) for name, type in types.items()]
        self.features[PMU_MAPPINGS] = self.pack("I", len(entries)) + b"".join(entries)

    def encode(self, type, body=b"", misc=0):
        body = padded(body)
        return self.pack("IHH", type, misc, 8 + len(body)) + body

    def record(self, type, body=b"", misc=0):
        self.records.append(self.encode(type, body, misc))

    def tick(self, time):
        self.time = self.time + 1000 if time is None else time
        return self.time

    def side(self, type, body, misc=USER, pid=7, time=None):
        """One of the kernel's records other than a sample."""
        self.record(type, padded(body) + self.pack("IIQQ", pid, pid, self.tick(time), 100), misc)

    def comm(self, name, pid=7, misc=0, **more):
        self.side(3, self.pack("II", pid, pid) + text(name), misc, pid, **more)

    def fork(self, pid, parent):
        self.side(7, self.pack("IIIIQ", pid, parent, pid, parent, 0), 0, pid)

    def mmap(self, path, start, length=0x1000, offset=0, pid=7, build_id=b"", inode=0, **more):
        identity = bytes([len(build_id), 0, 0, 0]) + build_id.ljust(20, b"\0")
        identity = identity if build_id else self.words([0, inode, 0])
        body = self.pack("IIQQQ", pid, pid, start, length, offset) + identity
        misc = USER | (1 << 14 if build_id else 0)
        self.side(10, body + self.pack("II", 5, 2) + text(str(path)), misc, pid, **more)

    def sample(self, ip=0x1000, event=0, pid=7, period=1000, time=None, mode=USER, **parts):
        fields = self.events[event][1]
        body = self.pack("QQIIQQ", 100 + event, ip, pid, pid, self.tick(time), period)
        if fields & CALLCHAIN:
            chain = parts.get("chain") or [CONTEXT_USER, ip, *parts.get("callers", ())]
            body += self.words([len(chain), *chain])
        if fields & RAW:
            body += self.pack("I", len(parts["raw"])) + parts["raw"]
        if fields & REGS_USER:
            body += self.words([2, *parts["regs"]])
        if fields & STACK_USER:
            size = 8 * len(parts["stack"])
            body += self.words([size, *parts["stack"], size])
        self.record(9, body, mode)

    def end_round(self):
        self.record(68)

    def fact(self, kind, body=b""):
        self.record(65, (self.pack("II", 0x46525047, kind) + body).ljust(72, b"\0"))

    def begin(self, *gates, version=1):
        """What gateprof writes first: all that a file without features needs."""
        self.fact(1, self.pack("II", version, 0) + text("kernel"))
        for number, (name, _, attr) in enumerate(self.events):
            head = self.pack("IIII", number, len(attr), 1, 0)
            self.fact(3, head + attr + self.pack("Q", 100 + number) + text(name))
        for number, name in enumerate(gates):
            self.fact(4, self.pack("II", number, 0) + text(name))

    def tag(self, spans=(), context=0, stepped=0, returns=()):
        body = self.pack("BBHHHQ", context, 0, len(spans), len(returns), 0, stepped)
        body += b"".join(self.pack("IIQ", gate, 0, span) for gate, span in spans)
        self.fact(5, body + self.words([word for pair in returns for word in pair]))

    def span(self, gate, span, duration, **shown):
        close = self.tick(None)
        body = self.pack("6I4Q", gate, 1, 7, 7, 0, len(shown), span, 1, close, duration)
        self.fact(6, body + b"".join(text(key) + text(value) for key, value in shown.items()))

    def count(self, kind, value, gate=ALL, event=ALL, flags=0):
        self.fact(7, self.pack("IIIIQ", kind, gate, event, flags, value))

    def end(self):
        self.fact(9)

    def all_features(self):
        names = self.pack("II", len(self.events), ATTR_BYTES)
        for number, (name, _, attr) in enumerate(self.events):
            names += attr + self.pack("I", 1) + self.string(name) + self.pack("Q", 100 + number)
        return dict(sorted((self.features | {EVENT_DESC: names}).items()))

    def file(self, finished=True):
        count = len(self.events)
        ids = self.words(range(100, 100 + count))
        attrs = b"".join(e[2] + self.words([104 + 8 * n, 8]) for n, e in enumerate(self.events))
        data = b"".join(self.records)
        start = 104 + len(ids) + len(attrs)
        features = self.all_features() if finished else {}
        table, at = b"", start + len(data) + 16 * len(features)
        for section in features.values():
            table += self.words([at, len(section)])
            at += len(section)
        header = [0x32454C4946524550, 104, ATTR_BYTES + 16, 104 + len(ids), len(attrs)]
        header += [start, len(data) * finished, 0, 0, sum(1 << bit for bit in features), 0, 0, 0]
        return self.words(header) + ids + attrs + data + table + b"".join(features.values())

    def pipe(self):
        parts = [self.words([0x32454C4946524550, 16])]
        for number, (_, _, attr) in enumerate(self.events):
            parts.append(self.encode(64, attr + self.pack("Q", 100 + number)))
        for bit, section in self.all_features().items():
            parts.append(self.encode(80, self.pack("Q", bit) + section))
        return b"".join(parts + self.records)


def gated_example(order="<"):
    """Two gates; `parse` has spans of 1, 9 and 3 ms, and the second of them slept for 6."""
    file = PerfFile(order)
    clock = file.event("cpu-clock", BASIC | CALLCHAIN)
    off_cpu = file.event("offcpu-time", BASIC | CALLCHAIN, config=10)
    file.begin("parse", "commit")
    file.comm("app")
    for start, name in enumerate(("main", "fast", "slow", "sleep"), 1):
        file.mmap(f"[{name}]", start << 12)
    for span, ip, samples in ((1, 0x2000, 1), (2, 0x3000, 3), (3, 0x2000, 3)):
        for _ in range(samples):
            file.tag([(0, span), (1, 1)] if span == 3 else [(0, span)], context=span == 1)
            file.sample(ip, clock, period=10**6, callers=[0x1010])
        if span == 2:
            file.tag([(0, span)])
            file.sample(0x4000, off_cpu, period=6 * 10**6, callers=[0x3010, 0x1010])
        file.span(0, span, (samples + 6 * (span == 2)) * 10**6, arg0=f"0x{span}")
        file.end_round()
    file.span(1, 1, 3 * 10**6)
    file.count(1, 7_100_000, event=clock)
    file.count(1, 7_100_000, gate=0, event=clock)
    file.count(1, 90_000_000, gate=1, event=clock)
    file.count(2, 5, event=clock)
    file.end()
    return file
