import contextlib
import os

from driver import BenchError, report
from driver.chats import short_conversations
from driver.load import CpuPerChat, Sample

LEAST_SHARE = 0.1  # of the workers' CPU time. One of them shares its CPU with the whole load


class TwoWorkers(CpuPerChat):
    """With two CPUs, a second worker has to share one with the load, and that alone changes what a
    request costs. So the baseline has the same layout: two routers of one worker each."""

    only_for = report.SUBJECT
    variants = alone, baseline, subject = "one_worker_alone", "one_worker_twice", "two_workers"

    @contextlib.contextmanager
    def start(self, rig, name, router):
        flags = {"--workers": 2} if name == self.subject else {}
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(rig.router(name, router, perigee_flags=flags))
            if name == self.baseline:
                self.twin = stack.enter_context(rig.router(f"{name}-twin", router))
                self.checked = router.checked
            workers = [worker for s in self._routers(server) for worker in s.process.workers()]
            if name != self.alone:
                _, second = workers
                os.sched_setaffinity(int(second.name), {rig.load_cpu})
            yield server

    def _routers(self, server):
        return [server, self.twin] if server.name == self.baseline else [server]

    def measure(self, rig, server, seconds):
        with self.checked(self.twin) if server.name == self.baseline else contextlib.nullcontext():
            return super().measure(rig, server, seconds)

    def run(self, rig, server, seconds):
        routers = self._routers(server)

        def spent():
            workers = [cpu for router in routers for cpu in router.process.worker_cpu_seconds()]
            return [sum(router.process.cpu_seconds() for router in routers), *workers]

        with contextlib.ExitStack() as stack:
            half = self.bodies, self.connections // 2, seconds, self.lead_in
            clients = [stack.enter_context(rig.client(s, *half)) for s in (routers[0], routers[-1])]
            before = spent()
            for client in clients:
                client.go()
            answers = sum(client.counts()["answers"] for client in clients)
            cpu, *workers = (now - then for now, then in zip(spent(), before, strict=True))
        share = min(workers) / sum(workers)
        if share < LEAST_SHARE:
            raise BenchError(f"a worker of {server.name} did only {share:.0%} of the work")
        context = {"requests/s": answers / seconds, "least busy worker's share %": 100 * share}
        return Sample(1e6 * cpu / answers, context)


LOAD = TwoWorkers(
    title="1 KB chats on two workers, a CPU each, beside two routers of one worker",
    target=1.15,
    is_speed=True,
    make_bodies=lambda: short_conversations(max_tokens=32),
    connections=64,
)
