"""The median of a figure's rounds, and how far it can be trusted."""

import math
from dataclasses import dataclass
from statistics import median

CONFIDENCE = 0.95


@dataclass
class Estimate:
    median: float
    low: float
    high: float


def estimate(values):
    """The interval is the sign test's, so it assumes nothing about the noise's shape. Five rounds
    or fewer cannot reach CONFIDENCE, and give their whole range."""
    ordered, count = sorted(values), len(values)
    spared = 0
    while 2 * sum(math.comb(count, k) for k in range(spared + 2)) / 2**count <= 1 - CONFIDENCE:
        spared += 1
    return Estimate(median(ordered), ordered[spared], ordered[-1 - spared])


def values(rounds, heading=None):
    """Each round's own figure, or the one under a heading of its context, where it has one."""
    found = (sample.context[heading] if heading else sample.value for sample in rounds)
    return [value for value in found if value is not None]


def _pairs(own, other, heading):
    return zip(values(own, heading), values(other, heading), strict=True)


def ratios(own, other, heading=None):
    """Round by round, so that what slows both cancels out."""
    return [a / b if b > 0 else math.inf for a, b in _pairs(own, other, heading)]


def differences(own, other, heading=None):
    return [a - b for a, b in _pairs(own, other, heading)]
