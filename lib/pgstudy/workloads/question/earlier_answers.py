"""Whether arms gave the same rows, in stored runs of formats 1 and 2, which kept digests."""

from collections.abc import Mapping, Sequence
from typing import Any

from pgstudy.server.answers import NO_ROWS, VARYING
from pgstudy.words import DIFFERENT_ROWS, SAME_ROWS

Part = Mapping[str, Any]


def verdict(baseline: Sequence[Sequence[Part]], arm: Sequence[Sequence[Part]]) -> str:
    if not (baseline and arm and (baseline[0] or arm[0])):
        return NO_ROWS

    def is_first(answer: Sequence[Part]) -> bool:
        return len(answer) == len(baseline[0]) and all(map(_same, answer, baseline[0]))

    if not all(map(is_first, baseline)):
        return VARYING
    return SAME_ROWS if all(map(is_first, arm)) else DIFFERENT_ROWS


def _same(a: Part, b: Part) -> bool:
    if "exact" not in a or "exact" not in b or a["exact"] == b["exact"]:
        return a.get("tag") == b.get("tag") and a.get("exact") == b.get("exact")
    pairs = list(zip(a["numbers"], b["numbers"], strict=False))
    alike = a["rest"] == b["rest"] and len(a["numbers"]) == len(b["numbers"])
    has_floats = any(x["kind"] or y["kind"] for x, y in pairs)
    return alike and has_floats and all(_close(*pair) for pair in pairs)


def _close(a: Part, b: Part) -> bool:
    """Each sum of a column of floats was rounded on two staggered grids."""
    kind = next((name for name in ("real", "double") if name in (a["kind"], b["kind"])), None)
    if not kind:
        return bool(a["exact"] == b["exact"])
    return all(x[0] == y[0] or x[1] == y[1] for x, y in zip(a[kind], b[kind], strict=True))
