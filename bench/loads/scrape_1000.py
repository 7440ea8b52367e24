import contextlib
import time
from statistics import median

from driver import BenchError, pages, report, scripts
from driver.chats import chats
from driver.load import Load, Sample
from driver.streams import milliseconds

BACKENDS = 1000
TOKENS = 100
PAGES = ["/metrics", "/metrics/engines"]
QUANTILES = {"p50": 0.5, "p99": 0.99, "max": 1}


def serve_a_stream_from_each(rig, server):
    """The policy takes the least busy backend, so each gets one of the streams that are held."""
    bodies = chats(1024, messages=2, max_tokens=4, stream=True, user="hold")
    with rig.holding(server, bodies, BACKENDS):
        pass
    page = pages.fetch(server.port, "/metrics")
    counts = pages.samples(page, "perigee_inter_token_latency_seconds_count")
    if (served := sum(count > 0 for count in counts.values())) != BACKENDS:
        raise BenchError(f"only {served} of {BACKENDS} backends have served a stream")


def read_pages(server, seconds):
    """In turn and without a pause. Returns each page's size and the median time to read it."""
    times, sizes = {path: [] for path in PAGES}, {}
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for path in PAGES:
            start = time.monotonic()
            sizes[path] = pages.size(server.port, path)
            times[path].append(time.monotonic() - start)
    figures = {}
    for path in PAGES:
        figures[f"{path} MB"] = sizes[path] / 1e6
        figures[f"{path} ms"] = 1000 * median(times[path])
    return figures


class ScrapedFleet(Load):
    """A round runs the streams twice: by themselves, and while the router's pages are read."""

    unit = "reading: event delay p99 ms"
    only_for = report.SUBJECT

    @contextlib.contextmanager
    def prepare(self, rig, name, router):
        flags = scripts.routing_by("fewest_inflight")
        with (
            rig.engine("fleet", BACKENDS) as fleet,
            rig.router(name, router, [fleet], perigee_flags=flags) as server,
        ):
            rig.leave_worker_alone(server)
            serve_a_stream_from_each(rig, server)
            yield lambda: contextlib.nullcontext(server)

    def measure(self, rig, server, seconds):
        quiet = self._run(rig, server, seconds, lambda *_: {})
        reading = self._run(rig, server, seconds, read_pages)
        context = {f"quiet: {heading}": value for heading, value in quiet.items()}
        context |= {f"reading: {heading}": value for heading, value in reading.items()}
        return Sample(context.pop(self.unit), context)

    def _run(self, rig, server, seconds, meanwhile):
        (fleet,) = server.engines
        scrapes, cpu = fleet.count("bench_scrapes_total"), server.process.cpu_seconds()
        start = time.monotonic()
        with rig.client(server, self.bodies, self.connections, seconds) as client:
            more = meanwhile(server, seconds)
            read_until = time.time()
            client.wait_until("flowing")
            client.counts()
            elapsed = time.monotonic() - start
            usage = {
                "router CPU %": 100 * (server.process.cpu_seconds() - cpu) / elapsed,
                "engine scrapes/s": (fleet.count("bench_scrapes_total") - scrapes) / elapsed,
                "router MiB": server.process.resident_bytes() / 2**20,
            }
            streams = client.streams().values()

        first = next(iter(streams))
        if not all(stream.is_complete(TOKENS) and stream.equals(first) for stream in streams):
            raise BenchError(f"a stream was wrong\n{server.process.describe()}")
        # The last streams outlast the reading, and their ends would thin its delays out.
        tokens = [t for s in streams for t in s.tokens if not more or t.sent < read_until]
        delays = [token.arrived - token.sent for token in tokens]
        figures = {
            f"event delay {name} ms": milliseconds(delays, q) for name, q in QUANTILES.items()
        }
        return figures | usage | more


LOAD = ScrapedFleet(
    title="100 streams among 1,000 scraped backends, with and without a reader of the metrics",
    target=None,
    make_bodies=lambda: chats(1024, messages=2, max_tokens=TOKENS, stream=True, user="timed"),
    connections=100,
)
