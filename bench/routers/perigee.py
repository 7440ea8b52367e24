"""Perigee with its defaults and its admin port: adaptive, recompute, metrics and timelines"""

import contextlib
import json

from driver import BenchError, pages

PACKAGES = []


def version(options):
    return [options.perigee, "--version"]


def command(site):
    backends = [
        {"url": f"http://{engine}", "fallback_only": engine in site.spares}
        | ({"role": site.roles[engine]} if engine in site.roles else {})
        for engine in [*site.engines, *site.spares]
    ]
    config = site.folder / "perigee.json"
    config.write_text(json.dumps({"backends": backends}))
    flags = {
        "--config": config,
        "--host": "127.0.0.1",
        "--port": site.port,
        "--admin-port": site.admin_port,
        "--workers": 1,
        "--drain-delay": "0",
        **site.perigee_flags,
    }
    return [
        site.options.perigee,
        *(word for flag in flags.items() for word in flag if word is not None),
    ]


def stream_counts(engine):
    names = "bench_streams_total", "bench_streams_with_ids_total", "bench_streams_with_usage_total"
    return [engine.count(name) for name in names]


def faults(server, counts_before):
    """Yields each way in which Perigee has done less than all its work."""
    page = pages.fetch(server.port, "/metrics")
    up = pages.samples(page, "perigee_engine_up")
    listed = json.loads(pages.fetch(server.admin_port, "/admin/backends"))["backends"]
    kinds = {backend["url"]: backend["engine_kind"] for backend in listed}
    for engine in server.living_engines():
        pairs = zip(stream_counts(engine), counts_before[engine.name], strict=True)
        streams, with_ids, with_usage = (now - before for now, before in pairs)
        if with_ids != streams:
            yield "it did not ask for every stream's token ids"
        if with_usage != streams:
            yield "it did not ask for every stream's usage"
        for url in (f"http://{address}" for address in engine.addresses):
            if kinds.get(url) != "vllm":
                yield "it did not take every engine for vLLM"
            if up.get(f'server="{url}"') != 1:
                yield "it is not scraping every engine"
    counted, estimated = (
        pages.total(page, "perigee_generation_tokens_total", f'estimated="{value}"')
        for value in ("false", "true")
    )
    if estimated or not counted:
        yield "it did not read every answer's token counts"
    if pages.total(page, "perigee_script_errors_total"):
        yield "a script failed"
    timelines = json.loads(pages.fetch(server.admin_port, "/admin/requests?limit=1"))["requests"]
    if not timelines:
        yield "it kept no timelines"
    elif "--script-dir" not in server.perigee_flags and timelines[0]["policy"] != "adaptive":
        yield "it did not route by adaptive"


@contextlib.contextmanager
def checked(server):
    before = {engine.name: stream_counts(engine) for engine in server.engines}
    yield
    if found := sorted(set(faults(server, before))):
        raise BenchError(
            f"Perigee had it too easy: {'; '.join(found)}\n{server.process.describe()}"
        )
