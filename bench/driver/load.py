"""The common kinds of load. Each file in loads/ names one of these, or its own, as LOAD."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from driver import BenchError, prefixes, report
from driver.estimate import ratios, values

WARM_UP_SECONDS = 0.5
MOST_WARM_UPS = 60
LEAD_IN_SECONDS = 0.03


@dataclass
class Sample:
    value: float
    context: dict  # column heading: a number that helps to judge the value, or None


@dataclass
class Load:
    title: str
    target: float | None  # the most that Perigee may cost, as a multiple of the baseline
    make_bodies: Callable[[], list]
    connections: int
    rust_target: float | None = None  # the same, of the fastest Rust router
    is_speed: bool = False  # --loads speed includes it

    rounds, seconds = 5, 2  # unless the command line says otherwise
    baseline, subject = report.BASELINE, report.SUBJECT
    only_for = None  # the one router that can take it
    variants = ()  # names under which that router takes turns with itself

    @functools.cached_property
    def bodies(self):
        return self.make_bodies()

    def targets(self, samples, routers):
        """Yields what is judged, its figure in each round, and the most that its median may be."""

        def times(other):
            return ratios(samples[self.subject], samples[other]) if other in samples else []

        if self.subject not in samples:
            return
        if self.target is not None:
            yield f"times {self.baseline}", times(self.baseline), self.target
        if self.rust_target is not None:
            rust = [name for name in samples if getattr(routers[name], "IS_RUST", False)]
            fastest = min(rust, key=lambda name: median(values(samples[name])), default=None)
            what = f"times the fastest Rust router ({fastest or 'none ran'})"
            yield what, times(fastest), self.rust_target


class CpuPerRequest(Load):
    """All rounds use one process of each router, after a warm-up."""

    unit = "CPU µs/request"
    rounds, seconds = 21, 0.2
    lead_in = LEAD_IN_SECONDS

    @contextlib.contextmanager
    def prepare(self, rig, name, router):
        """Yields a function that gives a warm router, for a `with` block, to each round."""
        with self.start(rig, name, router) as server:
            self.warm_up(rig, server)
            yield lambda: contextlib.nullcontext(server)

    def start(self, rig, name, router):
        return rig.router(name, router)

    def warm_up(self, rig, server):
        self.run(rig, server, WARM_UP_SECONDS)

    def measure(self, rig, server, seconds):
        return self.run(rig, server, seconds)

    def run(self, rig, server, seconds):
        pids, bodies = server.process.pids(), self.bodies_for(server)
        before = self.cpu_seconds(server)
        with rig.client(server, bodies, self.connections, seconds, self.lead_in) as client:
            if self.lead_in:
                before = self.cpu_seconds(server)
                client.go()
            counts = client.counts()
            cpu = self.cpu_seconds(server) - before
        if server.process.pids() != pids:
            raise BenchError(f"a process came or went in a round\n{server.process.describe()}")
        units, context = self.count(counts)
        context["router busy %"] = 100 * cpu / counts["seconds"]
        return Sample(1e6 * cpu / units, context)

    def bodies_for(self, _server):
        return self.bodies

    def cpu_seconds(self, server):
        return server.process.cpu_seconds()

    def count(self, counts):
        return counts["answers"], {"requests/s": counts["answers"] / counts["seconds"]}


class CpuPerChat(CpuPerRequest):
    """For `chats.conversations`. Perigee's prefix index is full before the first round, and must
    match and evict in each."""

    def warm_up(self, rig, server):
        for _ in range(MOST_WARM_UPS):
            super().warm_up(rig, server)
            if not server.is_perigee or prefixes.is_full(server):
                return

    def measure(self, rig, server, seconds):
        sample = super().measure(rig, server, seconds)
        if server.is_perigee:
            prefixes.check_work(server, self.bodies_for(server)[0])
        return sample


class CpuPerEvent(CpuPerRequest):
    """Starting and ending a stream is part of what its token events cost."""

    unit = "CPU µs/event"
    rounds = 7
    lead_in = 0

    def count(self, counts):
        # A router that passes events on in batches looks cheap. Events per read gives it away.
        return counts["tokens"], {
            "events/s": counts["tokens"] / counts["seconds"],
            "events/read": counts["tokens"] / counts["reads"],
        }


class MemoryPerStream(Load):
    """Each round uses a fresh process, since an old one would reuse memory that it has freed."""

    unit = "KiB/stream"
    rounds = 3
    warm_up_streams = 8

    @contextlib.contextmanager
    def prepare(self, rig, name, router):
        @contextlib.contextmanager
        def fresh_router():
            with rig.router(name, router) as server:
                self.warm_up(rig, server)
                yield server

        yield fresh_router

    def warm_up(self, rig, server):
        self.resident_while_holding(rig, server, self.warm_up_streams)

    def measure(self, rig, server, _seconds):
        idle = server.process.resident_bytes()
        loaded = self.resident_while_holding(rig, server, self.connections)
        return Sample(
            (loaded - idle) / self.connections / 1024,
            {"idle MiB": idle / 2**20, "loaded MiB": loaded / 2**20},
        )

    def resident_while_holding(self, rig, server, streams):
        with rig.holding(server, self.bodies, streams):
            return server.process.resident_bytes()
