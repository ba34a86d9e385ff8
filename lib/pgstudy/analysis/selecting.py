"""Tell an arm that a run left out from one that no run of the study could have."""

from collections.abc import Mapping, Sequence
from typing import Any

from pgstudy.errors import InputError, suggest
from pgstudy.postgres.versions import major, release_key


def _are_releases(labels: Sequence[Any] | frozenset[Any]) -> bool:
    return all(isinstance(label, str) and release_key(label) for label in labels)


def resolve(axis: str, wanted: Any, present: Sequence[Any], possible: frozenset[Any] | None) -> Any:
    """The label that `wanted` stands for. Any number or release may be a parameter's."""
    if wanted in present:
        return wanted
    if isinstance(wanted, int | float) and _are_releases(present):
        return next((label for label in present if major(label) == wanted), wanted)
    is_release = isinstance(wanted, str) and release_key(wanted) and _are_releases(present)
    if (
        isinstance(wanted, str)
        and not is_release
        and possible is not None
        and wanted not in possible
    ):
        remedy = suggest(wanted, map(str, present or possible))
        raise InputError(f"No arm of this study has the {axis} {wanted!r}. {remedy}")
    return wanted


def label(axis: str, value: Any) -> str:
    if isinstance(value, bool):
        return axis if value else f"no {axis}"
    return str(value) if isinstance(value, str) or axis == "version" else f"{axis} {value}"


def why_absent(axis: str, wanted: Any, chosen: Mapping[str, Any]) -> str:
    if wanted is None:
        return f"this run has no {axis} that fits"
    among = [label(name, value) for name, value in chosen.items() if not isinstance(value, list)]
    what = label(axis, wanted) if isinstance(wanted, bool) else f"{axis} {wanted}"
    return f"this run has no sample with {what}" + (f" for {', '.join(among)}" if among else "")
