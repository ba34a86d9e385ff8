"""What the probes of a machine's device found, as sentences."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean

from pgstudy.analysis import units
from pgstudy.host.device import DEPTH

Probe = Mapping[str, float]
# Two probes of a steady device differ by less than this factor.
CHANGED_FROM = 2


def typical(probes: Sequence[Probe]) -> dict[str, float]:
    return {name: geometric_mean(p[name] for p in probes) for name in probes[0]} if probes else {}


def described(probe: Probe) -> str:
    return (
        f"a random read takes {units.duration(probe['latency_s'])}, {DEPTH} at a time give "
        f"{probe['queue_gain']:.1f}× as many, and a sequential read gives "
        f"{units.size(probe['bytes_a_second'])}/s"
    )


def change(probes: Sequence[Probe]) -> str:
    """Empty unless the first and the last probe are far apart."""
    if not probes:
        return ""
    first, last = probes[0], probes[-1]
    if all(1 / CHANGED_FROM < last[name] / first[name] < CHANGED_FROM for name in first):
        return ""
    return (
        f"The device changed during the run. Before: {described(first)}. After: {described(last)}."
    )
