"""Shepherd Model Gateway, in Rust, with its default policy: cache_aware"""

from routers import _rust

PACKAGES, LEFT_OUT = _rust.PACKAGES, _rust.LEFT_OUT
ENVIRONMENT, IS_RUST = "smg", True


def version(options):
    return _rust.version(options, ENVIRONMENT)


def command(site, policy="cache_aware"):
    flags = [
        f"--policy={policy}",
        "--log-level=error",
        "--disable-tokenizer-autoload",
        # By default it admits 4,096 requests at a time on one CPU.
        "--max-concurrent-requests=0",
        # The default is 3 s, which is less than it waits for its next round.
        "--upstream-pool-idle-timeout-secs=0",
    ]
    return _rust.command(site, ENVIRONMENT, "smg", "launch", *flags)
