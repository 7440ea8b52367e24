import time

from driver import BenchError
from driver.chats import short_conversations
from driver.estimate import ratios
from driver.fleet_load import WorkerCpuInFleet

SIZES = {"backends_100": 100, "backends_1000": 1000}
SCRAPE_SECONDS = 1
AT_REST = "at rest, CPU ms to scrape all"


def cost_of_scraping(server):
    """Of all the process's threads. By the scrapes made, so that falling behind hides nothing."""
    (fleet,) = server.engines
    scrapes, cpu = fleet.count("bench_scrapes_total"), server.process.cpu_seconds()
    time.sleep(SCRAPE_SECONDS)
    cpu = server.process.cpu_seconds() - cpu
    scrapes = fleet.count("bench_scrapes_total") - scrapes - 1  # one is this reading
    if scrapes < 1:
        raise BenchError(f"{server.name} scraped nothing\n{server.process.describe()}")
    return {AT_REST: 1e3 * cpu * len(fleet.addresses) / scrapes, "scrapes": scrapes}


class FleetScaling(WorkerCpuInFleet):
    """A fleet costs in two ways: in each request, and at rest."""

    variants = baseline, subject = tuple(SIZES)
    rounds = 5

    def start(self, rig, name, router):
        return self.among(rig, name, router, SIZES[name])

    def measure(self, rig, server, seconds):
        # First, so that it has no garbage of the requests to collect.
        at_rest = cost_of_scraping(server)
        sample = super().measure(rig, server, seconds)
        sample.context |= at_rest
        return sample

    def targets(self, samples, _routers):
        pair = samples[self.subject], samples[self.baseline]
        yield f"a request, times {self.baseline}", ratios(*pair), self.target
        yield f"at rest, times {self.baseline}", ratios(*pair, AT_REST), self.target


LOAD = FleetScaling(
    title="1 KB chats among ten times the scraped backends",
    target=12,
    is_speed=True,
    make_bodies=lambda: short_conversations(max_tokens=32),
    connections=64,
)
