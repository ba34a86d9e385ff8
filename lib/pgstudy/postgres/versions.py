"""Version labels, which always begin with a release number: 9.6, 14.5, 19devel-3fa2c1."""

import re

RELEASE = re.compile(r"\d+(\.\d+){0,2}")


def release_key(label: str) -> tuple[int, ...]:
    """Sorts in release order. Empty for a label that names no release."""
    number = RELEASE.match(label)
    return tuple(map(int, number[0].split("."))) if number else ()


def major(version: str) -> float:
    """The major release of a version label: 9.6 for "9.6.9", 14 for "14.5"."""
    first, *rest = release_key(version)
    return first if first >= 10 or not rest else float(f"{first}.{rest[0]}")
