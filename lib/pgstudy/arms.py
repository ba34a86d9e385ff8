"""Arms: the combinations that are compared, and their order in each block."""

import itertools
import json
import math
import random
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from pgstudy.errors import InputError

Combination = dict[str, Any]
Item = TypeVar("Item")

MAX_ARMS = 10_000
MAX_BLOCKS = 10_000
MAX_TRIALS = 1_000_000
# Samples have columns of these names, beside one for each axis.
RESERVED_AXES = {
    "arm_key",
    "block",
    "step",
    "seconds",
    "status",
    "host",
    "release",
    "name",
    "value",
    "metric",
    "trial",
    "ordinal",
    "metrics",
    "started_at",
    "group",
    "drift",
}


def grid(axes: Mapping[str, Iterable[Any]], where: Callable[..., bool] | None) -> list[Combination]:
    """Every combination of the axes' values that `where` accepts."""
    if taken := RESERVED_AXES & axes.keys():
        raise InputError(f"An axis can't be called {min(taken)!r}. Give it another name.")
    values = [list(dict.fromkeys(_plain(name, v) for v in axis)) for name, axis in axes.items()]
    if (count := math.prod(map(len, values))) > MAX_ARMS:
        raise InputError(
            f"The grid has {count:,} arms, and the limit is {MAX_ARMS:,}. Give fewer values for "
            f"{', '.join(axes)}."
        )
    arms = (dict(zip(axes, chosen, strict=True)) for chosen in itertools.product(*values))
    return [arm for arm in arms if where is None or where(**arm)]


def _plain(axis: str, value: Any) -> Any:
    value = value.item() if type(value).__module__ == "numpy" and not value.shape else value
    if not isinstance(value, str | int | float | None):
        raise InputError(
            f"The axis {axis} has a {type(value).__name__}. Use numbers or names, and look "
            "the rest up by name."
        )
    return value


def key(arm: Combination) -> str:
    return json.dumps(arm, ensure_ascii=False)


def describe(arm_key: str) -> str:
    return ", ".join(f"{axis} {value}" for axis, value in json.loads(arm_key).items()) or "all"


class Compared(list[Any]):
    """An axis whose arms are compared with each other. The first value is the baseline."""


def compared(values: Iterable[Any]) -> Compared:
    """Mark an axis: arms that differ only in it run next to each other, or in the same rounds."""
    return Compared([values] if isinstance(values, str) else values)


def in_sets(arms: list[Combination], compared_axes: Collection[str]) -> list[list[Combination]]:
    """The arms that are compared with each other: with no such axis, all of them."""
    sets: dict[str, list[Combination]] = {}
    for arm in arms:
        shared = {axis: v for axis, v in arm.items() if compared_axes and axis not in compared_axes}
        sets.setdefault(key(shared), []).append(arm)
    return list(sets.values())


def in_block_order(items: list[Item], seed: int, experiment: str, block: int) -> list[Item]:
    """The order depends on nothing else, so a resumed run continues as it would have."""
    return random.Random(f"{seed} {experiment} {block}").sample(items, len(items))
