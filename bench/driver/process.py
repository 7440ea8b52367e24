"""A child pinned to one CPU, and what it and its own children consume."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import time
from pathlib import Path

from driver import BenchError

STOP_SECONDS = 5
LOG_LINES = 15

libc = ctypes.CDLL(None)


def cpu_nanoseconds(pid):
    """The scheduler's count, as in /proc/PID/task/*/schedstat, but with ended threads too."""
    clock = ctypes.c_int()
    if libc.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise BenchError(f"process {pid} has gone")
    return time.clock_gettime_ns(clock.value)


def resident_bytes(pid):
    # Unlike status and statm, this walks the page tables and so is exact.
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(re.search(r"^Rss:\s+(\d+) kB", rollup, re.MULTILINE)[1]) * 1024


class Process:
    """Leads a process group of its own, which ends with the `with` block."""

    def __init__(self, name, command, cpu, log, stdout=None, stdin=subprocess.DEVNULL):
        self.name = name
        self.log = log
        with log.open("w") as output:
            self.child = subprocess.Popen(
                ["taskset", "--cpu-list", str(cpu), *map(str, command)],
                stdin=stdin,
                stdout=stdout or output,
                stderr=output,
                text=True,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self, how=signal.SIGTERM):
        if self.child.poll() is None:
            self.child.send_signal(how)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.child.wait(STOP_SECONDS)
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.child.wait()

    def pids(self):
        members = []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(pid) == self.child.pid:
                    members.append(pid)
        return sorted(members)

    def threads(self):
        """The first process's, as folders of /proc."""
        return list(Path(f"/proc/{self.child.pid}/task").iterdir())

    def workers(self):
        """Perigee's threads that serve requests."""
        found = [path for path in self.threads() if "worker" in (path / "comm").read_text()]
        if not found:
            raise BenchError(f"no thread of {self.name} is named as a worker")
        return sorted(found)

    def worker_cpu_seconds(self):
        """Each one's."""
        return [int((path / "schedstat").read_text().split()[0]) / 1e9 for path in self.workers()]

    def cpu_seconds(self):
        return sum(map(cpu_nanoseconds, self.pids())) / 1e9

    def resident_bytes(self):
        return sum(map(resident_bytes, self.pids()))

    def describe(self):
        """For an error message: whether it still runs, and the end of its output."""
        status = self.child.poll()
        state = "is running" if status is None else f"ended with status {status}"
        lines = self.log.read_text(errors="replace").splitlines()[-LOG_LINES:]
        return "\n    ".join([f"{self.name} {state}", *lines])
