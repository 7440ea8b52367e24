"""Users' own policies, for the loads that need one."""

from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / "scripts"


def routing_by(policy):
    """Perigee's flags."""
    return {"--script-dir": FOLDER, "--routing-logic": policy}
