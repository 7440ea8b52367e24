from driver.chats import short_conversations
from driver.estimate import differences
from driver.load import WARM_UP_SECONDS, CpuPerChat, Sample

QUANTILES = ("p50", "p99")
DIRECT_SHARE = 0.2  # of a turn. An answer straight from the engine is several times as quick


class AddedLatency(CpuPerChat):
    """A turn sends the same chats straight to an engine, and then through the router."""

    unit = "added p50 µs"
    rounds, seconds = 15, 0.15

    def warm_up(self, rig, server):
        # On many connections, since one would take long to fill Perigee's index.
        CpuPerChat(self.title, None, lambda: self.bodies, 64).warm_up(rig, server)
        self.run(rig, server, WARM_UP_SECONDS / 5)

    def run(self, rig, server, seconds):
        direct = self._microseconds(rig, server.engines[0], DIRECT_SHARE * seconds)
        through = self._microseconds(rig, server, seconds)
        context = {"added p99": through["p99"] - direct["p99"]}
        context |= {f"through, {name}": through[name] for name in QUANTILES}
        context |= {f"direct, {name}": direct[name] for name in QUANTILES}
        return Sample(through["p50"] - direct["p50"], context)

    def _microseconds(self, rig, server, seconds):
        with rig.client(server, self.bodies, self.connections, seconds, self.lead_in / 3) as client:
            client.go()
            counts = client.counts()
        return {name: 1e6 * counts[name] for name in QUANTILES}

    def targets(self, samples, _routers):
        if own := samples.get(self.subject):
            other = samples.get(self.baseline)
            for name in QUANTILES:
                # The direct path is the same for both, so it cancels out, and its noise with it.
                excess = differences(own, other, f"through, {name}") if other else []
                yield f"added {name}, µs more than {self.baseline}", excess, 0


LOAD = AddedLatency(
    title="what the router adds to a 1 KB chat's time, on one connection",
    target=None,
    is_speed=True,
    make_bodies=lambda: short_conversations(max_tokens=32),
    connections=1,
)
