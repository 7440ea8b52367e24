"""A load on Perigee alone, among many backends."""

import contextlib

from driver import report
from driver.load import CpuPerRequest


class WorkerCpuInFleet(CpuPerRequest):
    """The worker has its CPU to itself, and only its time counts, so scraping does not."""

    unit = "worker's CPU µs/request"
    only_for = report.SUBJECT

    @contextlib.contextmanager
    def among(self, rig, name, router, backends, flags=()):
        with (
            rig.engine(f"{name}-fleet", backends) as fleet,
            rig.router(name, router, [fleet], perigee_flags=flags) as server,
        ):
            rig.leave_worker_alone(server)
            rig.wait_for_scrapes(server)
            yield server

    def cpu_seconds(self, server):
        return sum(server.process.worker_cpu_seconds())
