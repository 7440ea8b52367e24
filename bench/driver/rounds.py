"""Runs one load: its routers take turns, round after round."""

import contextlib
from dataclasses import dataclass, field

from driver import BenchError, report
from driver.command_line import progress


@dataclass
class Result:
    rounds: int
    routers: dict  # each one's module, by the name that it runs under
    samples: dict = field(default_factory=dict)  # each one's rounds
    left_out: dict = field(default_factory=dict)  # why
    failed: list = field(default_factory=list)  # those of them that should have taken part

    def leave_out(self, name, reason):
        progress(f"LEFT OUT: {name}: {reason}")
        self.left_out[name] = reason
        self.samples.pop(name, None)

    @contextlib.contextmanager
    def sparing_the_rest(self, name, load):
        """A peer's failure does not cost the others their figures."""
        try:
            yield
        except BenchError as error:
            if load.only_for or name == report.SUBJECT:
                raise
            self.failed.append(name)
            self.leave_out(name, f"FAILED: {error}")


def enter(load_name, load, options):
    routers = {name: r for name, r in options.routers.items() if load.only_for in (None, name)}
    if not routers:
        progress(f"LEFT OUT: {load_name}, which is only for {load.only_for}")
    elif load.variants:
        routers = dict.fromkeys(load.variants, routers[load.only_for])
    result = Result(options.rounds or load.rounds, routers)
    for name in in_turn(routers):
        if reason := getattr(routers[name], "LEFT_OUT", {}).get(load_name):
            result.leave_out(name, reason)
        else:
            result.samples[name] = []
    return result


def in_turn(routers):
    """Perigee stands between those that it is judged against, so that little time parts them."""

    def place(name):
        is_rust = getattr(routers[name], "IS_RUST", False)
        return is_rust, name == report.SUBJECT, name == report.BASELINE

    return sorted(routers, key=place)


def run(rig, load_name, load):
    options = rig.options
    result, seconds = enter(load_name, load, options), options.seconds or load.seconds
    with contextlib.ExitStack() as stack:
        warm = {}
        for name in list(result.samples):
            with result.sparing_the_rest(name, load):
                warm[name] = stack.enter_context(load.prepare(rig, name, result.routers[name]))
        for index in range(result.rounds if result.samples else 0):
            # Forwards, then backwards, so that drift favours none.
            for name in list(result.samples)[:: -1 if index % 2 else 1]:
                checked = getattr(result.routers[name], "checked", contextlib.nullcontext)
                with result.sparing_the_rest(name, load), warm[name]() as server, checked(server):
                    result.samples[name].append(load.measure(rig, server, seconds))
            latest = (f"{name} {report.figure(s[-1].value)}" for name, s in result.samples.items())
            progress(f"{load_name} {index + 1}/{result.rounds}: {', '.join(latest)}")
        for name in result.samples if options.perf else []:
            path = options.perf / f"{load_name}.{name}.data"
            with warm[name]() as server, rig.profile(server, path):
                load.measure(rig, server, options.perf_seconds)
            progress(f"wrote {path}")
    return result
