"""Servers that the pytest suites start, on loopback."""

import os
import re
import subprocess
import time

TIMEOUT = 60


def wait_for(what, condition, timeout=TIMEOUT):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


class Process:
    """A process that logs its address, which becomes `url`."""

    def __init__(self, command, log_path):
        self.command = command
        self.log_path = log_path

    def __enter__(self):
        # Perigee and llama-server read options from the environment.
        options = ("PERIGEE_", "OTEL_", "LLAMA_")
        env = {k: v for k, v in os.environ.items() if not k.startswith(options)}
        env["PERIGEE_DRAIN_DELAY"] = "0"
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=env)
        try:
            self.url = self.wait_for_url()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(TIMEOUT)
        finally:
            self.process.kill()

    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for_url(self):
        return self.wait_for_log(r"listening on (https?://127\.0\.0\.1:\d+)\s")[1]

    def wait_for_log(self, pattern, since=0, timeout=TIMEOUT):
        def found():
            assert self.process.poll() is None, f"{self.command[0]} ended:\n{self.log()}"
            return re.search(pattern, self.log()[since:])

        return wait_for(f"{pattern!r} in {self.log_path}", found, timeout)
