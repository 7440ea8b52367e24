"""The vLLM project's router, in Rust, with its default policy: cache_aware"""

from routers import _rust

PACKAGES, LEFT_OUT = _rust.PACKAGES, _rust.LEFT_OUT
ENVIRONMENT, IS_RUST = "vllm_router", True


def version(options):
    return _rust.version(options, ENVIRONMENT)


def command(site, policy="cache_aware"):
    flags = f"--policy={policy}", "--log-level=error"
    return _rust.command(site, ENVIRONMENT, "vllm-router", *flags)
