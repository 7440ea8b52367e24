from driver import BenchError, pages, scripts
from driver.chats import short_conversations
from driver.estimate import differences
from driver.fleet_load import WorkerCpuInFleet

BACKENDS = 64
MOST_MICROSECONDS = 10


def answers_by_backend(server):
    return pages.samples(pages.fetch(server.port, "/metrics"), "perigee_generation_tokens_total")


class UserPolicy(WorkerCpuInFleet):
    """Each variant is named after its policy. The default one is there to compare with."""

    variants = baseline, subject, default = "in_turn", "lightest", "adaptive"

    def start(self, rig, name, router):
        flags = {} if name == self.default else scripts.routing_by(name)
        return self.among(rig, name, router, BACKENDS, flags)

    def measure(self, rig, server, seconds):
        before = answers_by_backend(server)
        sample = super().measure(rig, server, seconds)
        used = sum(count > before.get(key, 0) for key, count in answers_by_backend(server).items())
        # A policy that kept to a few backends would gain from their warm connections.
        if server.name != self.default and used != BACKENDS:
            raise BenchError(f"{server.name} used {used} of {BACKENDS} backends")
        sample.context["backends used"] = used
        return sample

    def targets(self, samples, _routers):
        added = differences(samples[self.subject], samples[self.baseline])
        yield f"µs more than {self.baseline}", added, MOST_MICROSECONDS


LOAD = UserPolicy(
    title="a user's policy that scores all 64 backends, beside one that looks at none",
    target=None,
    is_speed=True,
    make_bodies=lambda: short_conversations(max_tokens=32),
    connections=64,
)
