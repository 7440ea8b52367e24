import collections
import contextlib
import time

from driver import BenchError, report
from driver.chats import chats
from driver.estimate import values
from driver.load import WARM_UP_SECONDS, CpuPerRequest, Sample

PROTOCOLS = ("nixl", "layerwise", "sglang", "trtllm")
ROLES = ("prefill", "decode")
UNSPLIT = "unsplit"
BACKENDS_IN_ROLE = 2  # as many as the unsplit router chooses from
MOST_TIMES_UNSPLIT = 2.5
# Under sglang a client can have its answer before the prefill has read the request.
SETTLE_SECONDS = 2


def tallies(server):
    """For each engine: how many hand-offs it has seen, and the sum of their numbers."""
    names = "bench_handoffs_total", "bench_handoff_sum"
    return [[engine.count(name) for name in names] for engine in server.engines]


def check_split(server, before, answers):
    deadline = time.monotonic() + SETTLE_SECONDS
    while True:
        prefill, decode = tallies(server)
        if prefill == decode and decode[0] - before == answers:
            return
        if time.monotonic() > deadline:
            raise BenchError(
                f"{server.name} did not split every request: of {answers} answers,"
                f" {prefill[0] - before:.0f} had a prefill and {decode[0] - before:.0f} a decode,"
                f" and their hand-offs {'agree' if prefill[1] == decode[1] else 'differ'}"
            )
        time.sleep(0.02)


class SplitChats(CpuPerRequest):
    """One Perigee for each protocol, beside one that does not split. They take turns in a round."""

    unit = "CPU µs/unsplit request"
    only_for = report.SUBJECT
    rounds, seconds = 15, 0.4
    lead_in = 0  # the hand-offs are counted from the first request

    @contextlib.contextmanager
    def prepare(self, rig, name, router):
        with contextlib.ExitStack() as stack:
            unsplit = stack.enter_context(rig.router(name, router))
            self.checked = router.checked
            self.turns = collections.deque([(UNSPLIT, unsplit)])
            for protocol in PROTOCOLS:
                engines = [
                    stack.enter_context(
                        rig.engine(f"{protocol}-{role}", BACKENDS_IN_ROLE, (protocol, role))
                    )
                    for role in ROLES
                ]
                flags = {"--disaggregation": protocol}
                if protocol == "layerwise":
                    flags["--metaserver-port"] = 0
                split = rig.router(f"{name}-{protocol}", router, engines, perigee_flags=flags)
                self.turns.append((protocol, stack.enter_context(split)))
            self.measure(rig, unsplit, WARM_UP_SECONDS)
            yield lambda: contextlib.nullcontext(unsplit)
            for protocol, server in self.turns if rig.options.perf else []:
                with rig.profile(server, rig.options.perf / f"split_1kb.{protocol}.data"):
                    super().measure(rig, server, rig.options.perf_seconds)

    def measure(self, rig, _server, seconds):
        self.turns.rotate()
        samples = {}
        for protocol, server in self.turns:
            before = tallies(server)[1][0]
            with self.checked(server):
                samples[protocol] = super().measure(rig, server, seconds)
            if protocol != UNSPLIT:
                check_split(server, before, samples[protocol].context["answers"])
        unsplit = samples[UNSPLIT]
        context = {f"{UNSPLIT}, busy %": unsplit.context["router busy %"]}
        for protocol in PROTOCOLS:
            context[f"{protocol}, µs"] = samples[protocol].value
            context[f"{protocol}, times {UNSPLIT}"] = samples[protocol].value / unsplit.value
            context[f"{protocol}, busy %"] = samples[protocol].context["router busy %"]
        return Sample(unsplit.value, context)

    def count(self, counts):
        return counts["answers"], {"answers": counts["answers"]}

    def targets(self, samples, _routers):
        for heading in (f"{protocol}, times {UNSPLIT}" for protocol in PROTOCOLS):
            yield heading, values(samples[report.SUBJECT], heading), MOST_TIMES_UNSPLIT


LOAD = SplitChats(
    title="1 KB chats, split into a prefill and a decode by each protocol, beside unsplit ones",
    target=None,
    make_bodies=lambda: chats(1024, messages=2, max_tokens=32),
    connections=64,
)
