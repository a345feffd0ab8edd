"""A guest under QEMU's emulation, booted once and then sent commands.

Python is slow under emulation, so pytest stays on the host. The guest's first process is a shell
that reads lines from the serial console; a command's id, streams and status come back as files.
"""

import shlex
import shutil
import signal
import subprocess
from pathlib import Path

from . import BUILD, ROOT, SHARED
from .machine import Machine, Process, wait_until, words
from .workload import cache_folder

X86 = "qemu-system-x86_64 -cpu max -smp 2 -m 1024"
# One CPU: with two, the other's instructions leak into the emulated counters.
ARM64 = "qemu-system-aarch64 -M virt -cpu cortex-a57 -icount shift=0 -m 1024"

# A shell's background jobs ignore SIGINT, which --default-signal undoes.
JOB = """
(cd {cwd} && exec setsid env --default-signal {command}) <stdin >>stdout 2>>stderr &
echo $! >pid
wait $!
status=$?
sync
echo $status >status
"""


def quote(*parts):
    return shlex.join(map(str, parts))


def prepare(*arguments):
    command = [ROOT / "tests" / "guest" / "prepare", *arguments]
    return Path(subprocess.check_output(command, text=True).strip())


class GuestProcess(Process):
    def __init__(self, guest, argv, streams, variables, cwd):
        super().__init__(argv, streams, guest.patience)
        self.guest = guest
        command = quote(*(f"{name}={value}" for name, value in variables.items()), *argv)
        (streams / "job").write_text(JOB.format(cwd=quote(cwd), command=command))
        guest.send(f"(cd {quote(streams)} && . ./job) &")

    def number(self, name):
        self.guest.check_alive()
        path = self.streams / name
        text = path.read_text() if path.exists() else ""
        return int(text) if text.endswith("\n") else None

    @property
    def pid(self):
        return wait_until(lambda: self.number("pid"), "the guest to start a command")

    def poll(self):
        return self.number("status")

    def kill(self, number=signal.SIGKILL):
        self.guest.send(f"kill -{int(number)} {self.pid}")

    def kill_group(self):
        if self.guest.alive:
            self.guest.send(f"kill -9 -{self.pid} 2>/dev/null")


class Guest(Machine):
    is_root = True
    patience = 300

    def __init__(self, name, scratch, folders=()):
        """The guest reads the checkout, the workloads and `folders`, and writes in `scratch`."""
        super().__init__(scratch)
        self.name = name
        arm64 = name == "arm64"
        self.arch = "aarch64" if arm64 else "x86_64"
        self.build = ROOT / "build-arm64" if arm64 else BUILD
        files = prepare(name)
        self.pmu_module = None
        self.pmu_settings = None

        self.runs = scratch / f"runs-{name}"
        self.runs.mkdir(exist_ok=True)
        ready = self.runs / "ready"
        ready.unlink(missing_ok=True)
        system = (files / "system").resolve() if arm64 else "/"
        visible = [ROOT, self.build, SHARED, cache_folder(), *folders]
        shares = "".join(f"share {quote(path.resolve())}\n" for path in visible if path.is_dir())
        setup = f"system={quote(system)}\nshare_folders() {{\n{shares}}}\n"
        (self.runs / "setup").write_text(setup)

        console = "ttyAMA0" if arm64 else "ttyS0"
        boot = f'console={console} quiet panic=-1 oops=panic scratch="{scratch}" runs="{self.runs}"'
        # Linux 6.1 distrusts the emulated TSC, which the inline engine needs.
        boot += "" if arm64 else " tsc=reliable"
        export = "local,security_model=none,multidevs=remap"
        command = words(
            "setpriv --pdeathsig KILL",
            ARM64 if arm64 else X86,
            # With a thread for each CPU, one may run kernel code that another has since patched.
            "-accel tcg,thread=single",
            "-nodefaults -nic none -display none -serial stdio -no-reboot",
            ["-kernel", files / "vmlinuz", "-initrd", files / "initrd.cpio", "-append", boot],
            ["-virtfs", f"{export},mount_tag=host,path=/,readonly=on"],
            ["-virtfs", f"{export},mount_tag=scratch,path={scratch}"],
            ["-virtfs", f"{export},mount_tag=runs,path={self.runs}"],
        )
        self.console = self.runs / "console"
        with open(self.console, "w") as log:
            self.qemu = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        wait_until(lambda: self.check_alive() or ready.exists(), f"{name} to boot", self.patience)

    @property
    def alive(self):
        return self.qemu.poll() is None

    def check_alive(self):
        assert self.alive, f"the guest died:\n{self.console.read_text(errors='replace')[-6000:]}"

    def send(self, line):
        self.qemu.stdin.write(f"{line}\n".encode())
        self.qemu.stdin.flush()

    def spawn(self, *how):
        return GuestProcess(self, *how)

    def model(self, cpu, **parameters):
        """Give the guest the PMUs of `cpu`, one of CPUS, or with None take them away.

        `parameters` are the module's: see tests/guest/pmu/module.c.
        """
        parameters = {key: int(v) if isinstance(v, bool) else v for key, v in parameters.items()}
        settings = cpu and [f"{key}={value}" for key, value in {"cpu": cpu, **parameters}.items()]
        if settings == self.pmu_settings:
            return
        if self.pmu_settings:
            # The kernel frees the events of a command some time after its end.
            wait_until(lambda: self.run("rmmod model_pmu").status == 0, "the PMU to be free")
            self.cpu = self.pmu_settings = None
        if cpu:
            self.pmu_module = self.pmu_module or shutil.copy(prepare(self.name, "pmu"), self.runs)
            self.run("insmod", [self.pmu_module, *settings]).check()
            self.cpu, self.pmu_settings = cpu, settings

    def rdpmcs(self):
        """How often programs have used rdpmc since the model was loaded."""
        return int(self.read("/sys/module/model_pmu/parameters/rdpmcs"))

    def switch_off(self):
        self.qemu.kill()
        self.qemu.communicate()
