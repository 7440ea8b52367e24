import contextlib
import itertools
import signal
import socket
import time
from statistics import median

from driver import BenchError, pages, report
from driver.chats import chats
from driver.estimate import values
from driver.load import Load, Sample
from driver.streams import milliseconds

TOKENS = 100
SHARE = "kill to next engine p50 ms"


def pause_at_seam(stream, resumed):
    """Beyond the stream's usual gap. What was sent from `resumed` on is the spare's."""
    gaps = [(b.arrived - a.arrived, b.sent) for a, b in itertools.pairwise(stream.tokens)]
    seam = next((gap for gap, sent in gaps if sent >= resumed), None)
    return None if seam is None else seam - median(gap for gap, _ in gaps)


def kill(engine):
    """Returns the time of the kill, and how long after it a socket of our own was closed."""
    with socket.create_connection(("127.0.0.1", engine.port), timeout=10) as bare:
        bare.sendall(b"GET /health HTTP/1.1\r\nHost: engine\r\n\r\n")
        bare.recv(4096)
        killed = time.time()
        engine.process.child.send_signal(signal.SIGKILL)
        with contextlib.suppress(ConnectionResetError):
            while bare.recv(4096):
                pass
        return killed, time.time() - killed


def mean_pause_inside(server):
    if server.name != report.SUBJECT:
        return None
    page = pages.fetch(server.port, "/metrics")
    count = pages.total(page, "perigee_resume_pause_seconds_count")
    return 1000 * pages.total(page, "perigee_resume_pause_seconds_sum") / count if count else None


class EngineKilled(Load):
    """Each round has a fresh router, which has never resumed a stream, and a spare engine to which
    it has no connections yet. The same streams run once unbroken, to compare with."""

    unit = "whole answers"

    @contextlib.contextmanager
    def prepare(self, rig, name, router):
        @contextlib.contextmanager
        def fresh_fleet():
            with (
                rig.engine("doomed") as doomed,
                rig.engine("spare") as spare,
                rig.router(name, router, [doomed], [spare]) as server,
            ):
                yield server

        yield fresh_fleet

    def measure(self, rig, server, _seconds):
        doomed, spare = server.engines
        unbroken, _ = self._run(rig, server)
        if sum(stream.is_complete(TOKENS) for stream in unbroken.values()) != self.connections:
            raise BenchError(f"streams broke by themselves\n{server.process.describe()}")

        broken, (killed, unnoticed) = self._run(rig, server, doomed)
        whole = [stream for number, stream in broken.items() if stream.equals(unbroken[number])]
        arrivals = [float(line) for line in pages.fetch(spare.port, "/arrivals").split()]
        pauses = [pause_at_seam(stream, min(arrivals, default=killed)) for stream in whole]
        if None in pauses:
            raise BenchError("a stream was over before its engine died; is the machine busy?")
        shares = [arrival - killed for arrival in arrivals]
        context = {
            "client's pause p50 ms": milliseconds(pauses, 0.5),
            "client's pause p99 ms": milliseconds(pauses, 0.99),
            SHARE: milliseconds(shares, 0.5),
            "kill to next engine p99 ms": milliseconds(shares, 0.99),
            "kill to a bare close ms": 1000 * unnoticed,
            "inside the router, mean ms": mean_pause_inside(server),
        }
        return Sample(len(whole), context)

    def _run(self, rig, server, victim=None):
        """Returns the streams, and what `kill` does."""
        death = None
        with rig.client(server, self.bodies, self.connections, 0) as client:
            client.wait_until("flowing")
            if victim:
                running = victim.count("num_requests_running")
                if running != self.connections:
                    raise BenchError(f"only {running:.0f} streams are on the engine to be killed")
                death = kill(victim)
            client.counts()
            return client.streams(), death

    def targets(self, samples, _routers):
        if rounds := samples.get(report.SUBJECT):
            yield "answers lost", [sum(self.connections - whole for whole in values(rounds))], 0
            yield SHARE, values(rounds, SHARE), self.target


LOAD = EngineKilled(
    title="kill -9 of the engine under 200 streams, with prompts of 1,000 tokens",
    target=10,  # milliseconds
    make_bodies=lambda: chats(
        4096,
        messages=4,
        max_tokens=TOKENS,
        stream=True,
        stream_options={"include_usage": True},
        user="timed",
    ),
    connections=200,
)
