"""An epoll program that copies bytes and parses nothing: the floor"""

PACKAGES = []
LEFT_OUT = {"engine_killed": "it cannot tell that a request has failed"}


def version(_options):
    return None


def command(site):
    ports = [engine.removeprefix("127.0.0.1:") for engine in site.engines]
    return [site.options.build_dir / "bench/bench-relay", site.port, *ports]
