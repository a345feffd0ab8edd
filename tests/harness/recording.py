"""Running `record`, and reading what it wrote."""

import tempfile
from pathlib import Path

from .machine import words
from .program import parse_json


class Recording:
    """A perf.data file, read by gateprof or by perf. `run` is the command that made it."""

    def __init__(self, gateprof, path, run):
        self.gateprof = gateprof
        self.path = path
        self.run = run

    def samples(self, event=None):
        text = self.gateprof("script --json -i", self.path).check().stdout
        samples = map(parse_json, text.splitlines())
        return [sample for sample in samples if event in (None, sample.event)]

    def report(self, flags=""):
        return parse_json(self.gateprof("report --json -i", self.path, flags).check().stdout)

    def event(self, name):
        return {event.name: event for event in self.report().events}[name]

    def perf(self, command):
        """What perf prints. --force, since another user may own the file."""
        return self.gateprof.machine.run("perf", command, "--force -i", self.path).check().stdout


class RunningRecord:
    def __init__(self, gateprof, process, path):
        self.gateprof = gateprof
        self.process = process
        self.path = path

    def result(self, status=0):
        return Recording(self.gateprof, self.path, self.process.wait().check(status))


class Record:
    """record(engine, flags, command...) gives a Recording; gateprof must exit `status`."""

    def __init__(self, gateprof):
        self.gateprof = gateprof

    def start(self, engine, flags, *command, **options):
        folder = Path(tempfile.mkdtemp(prefix="record-", dir=self.gateprof.cwd))
        folder.chmod(0o777)
        path = folder / "perf.data"
        target = ["--", *words(*command)] if command else []
        process = self.gateprof.start("record -o", path, flags, target, engine=engine, **options)
        return RunningRecord(self.gateprof, process, path)

    def __call__(self, engine, flags, *command, status=0, **options):
        return self.start(engine, flags, *command, **options).result(status)
