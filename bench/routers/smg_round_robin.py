"""smg with round_robin, which keeps no index of prompts"""

from routers import _rust, smg

PACKAGES, LEFT_OUT = _rust.PACKAGES, _rust.LEFT_OUT_BY_ROUND_ROBIN
ENVIRONMENT, IS_RUST = smg.ENVIRONMENT, True

version = smg.version


def command(site):
    return smg.command(site, "round_robin")
