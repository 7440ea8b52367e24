import contextlib
import functools
from pathlib import Path

from driver import BenchError, prefixes, report, scripts
from driver.chats import conversations
from driver.estimate import values
from driver.load import WARM_UP_SECONDS, Load, Sample

BACKENDS = 1000
HELD_STREAMS = 2500
BODY_BYTES, MESSAGES, VARIANTS = 4096, 4, 256
SYSTEM_TOKENS = BODY_BYTES / MESSAGES / 4
MOST_MICROSECONDS = 50
FLAGS = {"--routing-logic": "adaptive", "--script-dir": Path(__file__).parent.parent / "plugins"}
TRIVIAL = scripts.routing_by("fewest_inflight")


class Decision(Load):
    """What a request costs the worker with `adaptive` among many backends, less what it costs with
    a trivial policy between two. All else that grows with the fleet is in that difference too."""

    unit = "µs/decision"
    only_for = report.SUBJECT

    @functools.cached_property
    def held_bodies(self):
        return conversations(BODY_BYTES, MESSAGES, VARIANTS, max_tokens=4, stream=True, user="hold")

    @contextlib.contextmanager
    def prepare(self, rig, name, router):
        with (
            rig.engine("fleet", BACKENDS) as fleet,
            rig.router(name, router, [fleet], perigee_flags=FLAGS) as server,
            rig.router(f"{name}-with-two", router, perigee_flags=TRIVIAL) as self.small,
        ):
            rig.leave_worker_alone(server)
            rig.leave_worker_alone(self.small)
            self.measure(rig, server, WARM_UP_SECONDS)
            yield lambda: contextlib.nullcontext(server)

    def measure(self, rig, server, seconds):
        small, _ = self._worker_cost(rig, self.small, seconds)
        with rig.holding(server, self.held_bodies, HELD_STREAMS, seconds):
            large, rate = self._worker_cost(rig, server, seconds)
            prefixes.check_matches(server, 0.7 / MESSAGES, 1, 0.9, "the system message")
        holders = sum(tokens >= SYSTEM_TOKENS for tokens in prefixes.indexed_tokens(server))
        if holders != BACKENDS:
            raise BenchError(f"only {holders} of {BACKENDS} backends have the system message")
        context = {"µs/request among 1,000": large, "between 2": small, "requests/s": rate}
        return Sample(large - small, context)

    def _worker_cost(self, rig, server, seconds):
        """Its microseconds for each request, and the requests in a second."""
        before = sum(server.process.worker_cpu_seconds())
        with rig.client(server, self.bodies, self.connections, seconds) as client:
            counts = client.counts()
        cpu = sum(server.process.worker_cpu_seconds()) - before
        return 1e6 * cpu / counts["answers"], counts["answers"] / counts["seconds"]

    def targets(self, samples, _routers):
        rounds = samples[report.SUBJECT]
        yield self.unit, values(rounds), MOST_MICROSECONDS


LOAD = Decision(
    title="4 KB chats, routed by adaptive among 1,000 scraped backends with 2,500 open streams",
    target=None,
    make_bodies=lambda: conversations(BODY_BYTES, MESSAGES, VARIANTS, max_tokens=32),
    connections=64,
)
