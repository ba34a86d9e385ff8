"""Cells by the labels of some axes: selecting among them, and knowing why one is absent."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from pgstudy.analysis import selecting, units
from pgstudy.analysis.cell import Cell
from pgstudy.analysis.units import Unit
from pgstudy.errors import InputError, suggest
from pgstudy.words import listed

Key = tuple[Any, ...]


@dataclass(frozen=True, repr=False)
class Grid:
    axes: tuple[str, ...]
    cells: Mapping[Key, Cell]
    unit: Unit
    name: str = ""
    # The names that an axis could have. Any other is a typo. An axis that is absent takes all.
    possible: Mapping[str, frozenset[Any]] = field(default_factory=dict)
    # What was asked for: one value of an axis that is gone, or a list for one that stays.
    chosen: Mapping[str, Any] = field(default_factory=dict)
    # Why something that was asked for is not there.
    lacks: str = ""
    # Of a ratio, the unit of its two sides.
    _sides: Unit = units.RATIO
    block_s: float = 0
    is_survey: bool = False

    # Selecting

    def where(self, **wanted: Any) -> Self:
        """Keep one value of an axis, which then goes, or a list. 14 finds the release "14.5"."""
        found = self
        for axis, choice in wanted.items():
            found = found._where(axis, choice)
        return found

    def _place(self, axis: str) -> int:
        if axis not in self.axes:
            raise InputError(f"This value has no axis {axis!r}. {suggest(axis, self.axes)}")
        return self.axes.index(axis)

    def _where(self, axis: str, choice: Any) -> Self:
        place, several = self._place(axis), isinstance(choice, list | tuple | dict)
        present = list(dict.fromkeys(key[place] for key in self.cells))
        choices = [
            selecting.resolve(axis, each, present, self.possible.get(axis))
            for each in (choice if several else [choice])
        ]
        cells = {
            key if several else key[:place] + key[place + 1 :]: cell
            for each in choices
            for key, cell in self.cells.items()
            if key[place] == each
        }
        absent = [each for each in choices if each not in present]
        lacks = selecting.why_absent(axis, absent[0], self.chosen) if absent and present else ""
        return replace(
            self,
            axes=self.axes if several else self.axes[:place] + self.axes[place + 1 :],
            cells=cells,
            chosen={**self.chosen, axis: choices if several else choices[0]},
            lacks=lacks or self.lacks,
        )

    def may_lack(self, **names: Iterable[str]) -> Self:
        """Name the steps that some runs leave out, so that asking for one is no typo."""
        more = {a: self.possible[a].union(names[a]) for a in names if a in self.possible}
        return replace(self, possible={**self.possible, **more})

    def relabel(self, **new_axes: Callable[..., Any]) -> Self:
        """Make axes from others, which go. Each function's arguments name the axes it takes."""
        takes = {name: list(inspect.signature(f).parameters) for name, f in new_axes.items()}
        used = {self.axes[self._place(axis)] for names in takes.values() for axis in names}
        kept = [axis for axis in self.axes if axis not in used]
        cells = {}
        for key, cell in self.cells.items():
            old = dict(zip(self.axes, key, strict=True))
            made = [f(*(old[axis] for axis in takes[name])) for name, f in new_axes.items()]
            cells[(*made, *(old[axis] for axis in kept))] = cell
        if len(cells) < len(self.cells):
            raise InputError(f"Relabelling {listed(used)} gave two arms the same label.")
        possible = {axis: names for axis, names in self.possible.items() if axis in kept}
        if used <= self.possible.keys() and cells:
            possible |= {a: frozenset(key[n] for key in cells) for n, a in enumerate(new_axes)}
        chosen = {axis: choice for axis, choice in self.chosen.items() if axis not in used}
        axes = (*new_axes, *kept)
        return replace(self, axes=axes, cells=cells, possible=possible, chosen=chosen)

    def labels(self, axis: str) -> list[Any]:
        """The values of an axis that have a measurement."""
        place = self._place(axis)
        return list(dict.fromkeys(key[place] for key, cell in self.cells.items() if cell.kept))

    def each(self, *axes: str) -> Iterator[tuple[Any, Self]]:
        """Each label of these axes (a tuple, for several), with its part of this value."""
        places = list(map(self._place, axes))
        for labels in dict.fromkeys(tuple(key[n] for n in places) for key in self.cells):
            part = self.where(**dict(zip(axes, labels, strict=True)))
            yield labels[0] if len(axes) == 1 else labels, part

    def only(self, test: Callable[[Self], object]) -> Self:
        """The arms that pass a test, such as `lambda ratio: ratio.at_least(2)`."""
        passing = {key: cell for key, cell in self.cells.items() if test(self.at(key))}
        return replace(self, cells=passing, lacks=self.lacks or "no arm passed the test")

    def alone(self) -> Self:
        """Of one arm: without the axes that are left."""
        return replace(self, axes=(), cells={(): self.cell} if self.cells else {})

    def at(self, key: Key) -> Self:
        chosen = {**self.chosen, **dict(zip(self.axes, key, strict=True))}
        return replace(self, axes=(), cells={(): self.cells[key]}, chosen=chosen, lacks="")

    def lowest(self, axis: str) -> Any:
        """The label with the lowest mean, or None. Judge such a pick on other trials."""
        means = {
            label: part.mean for label, part in self.each(axis) if part and part.high != math.inf
        }
        return min(means, key=means.__getitem__, default=None)

    def highest(self, axis: str) -> Any:
        means = {label: part.mean for label, part in self.each(axis) if part}
        return max(means, key=means.__getitem__, default=None)

    def named(self, name: str) -> Self:
        """What a claim's table calls it."""
        lists = {axis: choice for axis, choice in self.chosen.items() if axis in self.axes}
        return replace(self, name=name, chosen=lists)

    # Reading

    def __bool__(self) -> bool:
        return any(cell.kept for cell in self.cells.values())

    def __len__(self) -> int:
        return sum(bool(cell.kept) for cell in self.cells.values())

    @property
    def why_empty(self) -> str:
        if self:
            return ""
        losses = [loss for cell in self.cells.values() for loss in cell.losses]
        return f"every block was lost to {losses[0]}" if losses else self.lacks or "nothing ran"

    def why_lacking(self) -> str:
        return self.lacks if self.cells else self.why_empty

    @property
    def cell(self) -> Cell:
        if len(self.cells) > 1:
            raise InputError(
                f"This value has several arms. Choose one with where(), by {listed(self.varying)}."
            )
        return next(iter(self.cells.values()), Cell({}, self.unit))

    @property
    def varying(self) -> list[str]:
        """The axes that label an arm: all but a `step` that is the same throughout."""
        steps = {key[self.axes.index("step")] for key in self.cells if "step" in self.axes}
        return [axis for axis in self.axes if axis != "step" or len(steps) > 1]

    def label_of(self, key: Key) -> str:
        return ", ".join(selecting.label(a, key[self.axes.index(a)]) for a in self.varying)

    @property
    def mean(self) -> float:
        return self.cell.estimate.estimate

    @property
    def low(self) -> float:
        return self.cell.estimate.low

    @property
    def high(self) -> float:
        return self.cell.estimate.high

    @property
    def blocks(self) -> int:
        return self.cell.estimate.blocks

    def title(self, leave_out: Mapping[str, Any], other_name: str = "") -> str:
        own = [
            selecting.label(axis, choice)
            for axis, choice in self.chosen.items()
            if axis not in leave_out and not isinstance(choice, list | None)
        ]
        name = self.name if self.name != other_name or not own else ""
        return ", ".join(filter(None, [name, *own]))

    def frame(self) -> pd.DataFrame:
        """Long form, for seaborn: the axes, `block`, `value` and `bound` (1 or -1 if it is one)."""
        rows = [
            (*key, block, point.value, bool(point.at_least) - bool(point.at_most))
            for key, cell in self.cells.items()
            for block, point in cell.kept.items()
        ]
        return pd.DataFrame(rows, columns=[*self.axes, "block", "value", "bound"])
