import contextlib
import json
from pathlib import Path
from statistics import median

from driver import pages, report
from driver.estimate import values
from driver.load import Load, Sample

VECTORS, AT_ONCE = 100_000, 1000
SEARCHES = 100
MOST_MILLISECONDS = 3
KINDS, THRESHOLDS = ("clustered", "random"), (0.95, 0.8, 0.3)
FLAGS = {
    "--script-dir": Path(__file__).parent.parent / "searching",
    "--routing-logic": "roundrobin",
    "--script-timeout-ms": 10_000,
}


def ask(server, **fields):
    body = json.dumps({"model": "any", "count": VECTORS, **fields})
    return json.loads(pages.fetch(server.port, "/v1/chat/completions", body))


class Search(Load):
    """The median time that a script waits for the best five, with the store on disk."""

    unit = "ms/search"
    only_for = report.SUBJECT

    @contextlib.contextmanager
    def prepare(self, rig, name, router):
        flags = FLAGS | {"--semantic-cache-dir": rig.folder / "store"}
        with rig.router(name, router, perigee_flags=flags) as server:
            for kind in KINDS:
                for done in range(0, VECTORS, AT_ONCE):
                    ask(server, kind=kind, first=done + 1, last=done + AT_ONCE)
            self.searched = 0
            yield lambda: contextlib.nullcontext(server)

    def measure(self, _rig, server, _seconds):
        turns = {"first": self.searched + 1, "last": self.searched + SEARCHES}
        self.searched += SEARCHES
        times = {
            f"{kind}, {threshold}": 1e3
            * median(ask(server, kind=kind, threshold=threshold, **turns))
            for kind in KINDS
            for threshold in THRESHOLDS
        }
        return Sample(times["clustered, 0.95"], times)

    def targets(self, samples, _routers):
        rounds = samples[report.SUBJECT]
        for case in rounds[0].context:
            yield f"{self.unit} ({case})", values(rounds, case), MOST_MILLISECONDS


LOAD = Search(
    title="a script searches 100,000 vectors of 384 dimensions in one partition",
    target=None,
    make_bodies=list,
    connections=1,
)
