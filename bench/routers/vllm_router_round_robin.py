"""vllm-router with round_robin, which keeps no index of prompts"""

from routers import _rust, vllm_router

PACKAGES, LEFT_OUT = _rust.PACKAGES, _rust.LEFT_OUT_BY_ROUND_ROBIN
ENVIRONMENT, IS_RUST = vllm_router.ENVIRONMENT, True

version = vllm_router.version


def command(site):
    return vllm_router.command(site, "round_robin")
