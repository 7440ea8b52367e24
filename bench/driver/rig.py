"""The test bed: a router alone on one CPU; two engines and the client on another."""

import argparse
import contextlib
import http.client
import ipaddress
import json
import os
import resource
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from driver import BenchError, pages, report, streams
from driver.process import Process

ENGINES = 2
LOOPBACK = ipaddress.ip_address("127.0.0.1")
# A router holds two sockets for each of 5,000 open streams.
OPEN_FILES = 16384
START_SECONDS = 30
FIRST_CHAT = '{"model":"m","messages":[{"role":"user","content":"Hello"}],"max_tokens":1}'


@dataclass
class Site:
    """What a file in routers/ needs to know to start its router."""

    port: int
    admin_port: int
    engines: list  # "127.0.0.1:PORT"
    spares: list  # the same, for when no other engine is left
    folder: Path  # for its configuration
    perigee_flags: dict  # in place of its usual ones
    roles: dict  # of those engines that are halves of a split fleet
    options: argparse.Namespace  # the command line's


@dataclass
class Server:
    name: str
    port: int
    process: Process


@dataclass
class Engine(Server):
    addresses: list  # "127.0.0.1:PORT"; it plays a backend on each
    role: str | None

    def count(self, name):
        return pages.total(pages.fetch(self.port, "/metrics"), f"vllm:{name}")


@dataclass
class Router(Server):
    admin_port: int
    engines: list  # of Engine, the spares last
    is_perigee: bool
    perigee_flags: dict

    def living_engines(self):
        return [engine for engine in self.engines if engine.process.child.poll() is None]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def addresses_of(engines):
    return [address for engine in engines for address in engine.addresses]


def wait_for_completion(server):
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            return pages.fetch(server.port, "/v1/chat/completions", FIRST_CHAT)
        except (OSError, http.client.HTTPException, BenchError) as error:
            if server.process.child.poll() is not None or time.monotonic() > deadline:
                raise BenchError(
                    f"{server.name} did not start: {error}\n{server.process.describe()}"
                ) from None
        time.sleep(0.02)


def raise_open_file_limit():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < OPEN_FILES:
        raise BenchError(f"the hard limit on open files (ulimit -Hn) is {hard}; need {OPEN_FILES}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, hard))


class Client:
    """One run of bench-client, which checks every answer."""

    def __init__(self, process, servers):
        self.process = process
        self.servers = servers

    def _line(self):
        line = self.process.child.stdout.readline()
        if not line:
            self.process.child.wait()
            involved = [self.process, *(server.process for server in self.servers)]
            reports = "\n".join(process.describe() for process in involved)
            raise BenchError(f"the load through {self.servers[0].name} failed\n{reports}")
        return line.strip()

    def wait_until(self, state):
        """The state is "ready", "held" or "flowing"."""
        if self._line() != state:
            raise BenchError("the streams ended before all were open")

    def go(self):
        """After a lead-in, starts what is counted."""
        print(file=self.process.child.stdin, flush=True)

    def counts(self):
        """Waits for the end. Returns answers, tokens, reads and seconds, and the p50 and p99 of the
        seconds that an answer took."""
        return json.loads(self._line())

    def streams(self):
        """After `counts`: what came, if the requests were for timed streams."""
        return streams.read(self.process.child.stdout)


class Rig(contextlib.ExitStack):
    def __init__(self, options, folder):
        super().__init__()
        self.options = options
        self.folder = folder
        self.router_cpu, self.load_cpu = options.cpus
        self.engines = []

    def start(self):
        raise_open_file_limit()
        os.sched_setaffinity(0, {self.load_cpu})
        for number in range(1, ENGINES + 1):
            self.engines.append(self.enter_context(self.engine(f"engine-{number}")))

    def _process(self, name, command, cpu):
        return Process(name, command, cpu, self.folder / f"{name}.log")

    @contextlib.contextmanager
    def engine(self, name, backends=1, half=()):
        """A fresh engine, ready to serve, for a `with` block. A half is a protocol and a role."""
        (port,) = free_ports(1)
        addresses = [f"{LOOPBACK + offset}:{port}" for offset in range(backends)]
        command = [self.options.build_dir / "bench/bench-engine", port, backends, *half]
        with self._process(name, command, self.load_cpu) as process:
            engine = Engine(name, port, process, addresses, half[1] if half else None)
            wait_for_completion(engine)
            yield engine

    @contextlib.contextmanager
    def router(self, name, router, engines=None, spares=(), perigee_flags=()):
        """A fresh process of a router, ready to serve, for a `with` block."""
        engines = engines or self.engines
        addresses = addresses_of(engines), addresses_of(spares)
        flags = dict(perigee_flags)
        roles = {address: e.role for e in engines if e.role for address in e.addresses}
        site = Site(*free_ports(2), *addresses, self.folder / name, flags, roles, self.options)
        site.folder.mkdir(exist_ok=True)
        with self._process(name, router.command(site), self.router_cpu) as process:
            is_perigee = router is self.options.routers.get(report.SUBJECT)
            fleet = [*engines, *spares]
            server = Router(name, site.port, process, site.admin_port, fleet, is_perigee, flags)
            wait_for_completion(server)
            yield server

    def wait_for_scrapes(self, server):
        """Until Perigee has the figures of every backend."""
        deadline, backends = time.monotonic() + START_SECONDS, len(addresses_of(server.engines))
        while pages.total(pages.fetch(server.port, "/metrics"), "perigee_engine_up") < backends:
            if time.monotonic() > deadline:
                raise BenchError(f"some backends were not scraped\n{server.process.describe()}")
            time.sleep(0.1)

    def leave_worker_alone(self, server):
        """As on a machine with a core to spare: Perigee's other threads join the load."""
        (worker,) = server.process.workers()
        for thread in server.process.threads():
            if thread != worker:
                os.sched_setaffinity(int(thread.name), {self.load_cpu})

    @contextlib.contextmanager
    def client(self, server, bodies, connections, seconds, lead_in=0):
        """With a lead-in, it has run for that many seconds, and waits for `go`. It then keeps its
        connections to the end of the `with` block."""
        path = self.folder / "bodies.jsonl"
        path.write_bytes(b"\n".join(bodies))
        program = self.options.build_dir / "bench/bench-client"
        command = [program, server.port, path, connections, max(1, round(seconds * 1000))]
        command += [round(lead_in * 1000)] if lead_in else []
        log = self.folder / f"{server.name}-client.log"
        pipes = subprocess.PIPE, subprocess.PIPE
        with Process("the client", command, self.load_cpu, log, *pipes) as process:
            client = Client(process, [server, *getattr(server, "engines", [])])
            if lead_in:
                client.wait_until("ready")
            yield client

    @contextlib.contextmanager
    def holding(self, server, bodies, connections, seconds=0):
        """Keeps that many streams open for a `with` block, which takes about `seconds`."""
        with self.client(server, bodies, connections, seconds) as client:
            client.wait_until("held")
            yield
            for engine in server.engines:
                pages.fetch(engine.port, "/release", "")
            client.counts()

    @contextlib.contextmanager
    def profile(self, server, path):
        """Runs `perf record` on the router for the length of a `with` block."""
        pids = ",".join(map(str, server.process.pids()))
        command = ["perf", "record", *self.options.perf_args, "--output", path, "--pid", pids]
        # perf is slow to attach, and starts its own command only when it has.
        command += ["--", "sh", "-c", "echo attached; exec sleep 1d"]
        log = self.folder / "perf.log"
        with Process("perf", command, self.load_cpu, log, subprocess.PIPE) as perf:
            if perf.child.stdout.readline() != "attached\n":
                perf.stop()
                raise BenchError(perf.describe())
            yield
            perf.stop(signal.SIGINT)
