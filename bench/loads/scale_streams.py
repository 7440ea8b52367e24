import functools

from driver import report
from driver.chats import short_conversations
from driver.estimate import ratios
from driver.load import MemoryPerStream, Sample

COUNTS = {"streams_500": 500, "streams_5000": 5000}
GROWTH = "growth MiB"
COMPILING_SECONDS = 0.2


class StreamScaling(MemoryPerStream):
    """All that it costs to open the streams, to have them open together, and to finish them."""

    unit = "CPU ms"
    only_for = report.SUBJECT
    variants = baseline, subject = tuple(COUNTS)
    rounds = 7

    @functools.cached_property
    def chats(self):
        return short_conversations(max_tokens=32)

    def warm_up(self, rig, server):
        # What a process pays only once would make the smaller count look dear.
        with rig.client(server, self.chats, self.warm_up_streams, COMPILING_SECONDS) as client:
            client.counts()
        super().warm_up(rig, server)

    def measure(self, rig, server, _seconds):
        idle, before = server.process.resident_bytes(), server.process.cpu_seconds()
        loaded = self.resident_while_holding(rig, server, COUNTS[server.name])
        cpu = server.process.cpu_seconds() - before
        return Sample(1e3 * cpu, {GROWTH: (loaded - idle) / 2**20})

    def targets(self, samples, _routers):
        pair = samples[self.subject], samples[self.baseline]
        yield f"CPU, times {self.baseline}", ratios(*pair), self.target
        yield f"memory, times {self.baseline}", ratios(*pair, GROWTH), self.target


LOAD = StreamScaling(
    title="ten times the streams, opened, held together and finished",
    target=12,
    is_speed=True,
    make_bodies=lambda: short_conversations(max_tokens=4, stream=True, user="hold"),
    connections=max(COUNTS.values()),
)
