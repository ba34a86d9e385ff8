"""What every figure has: the common style, a title and a legend."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from matplotlib.figure import Figure

from pgstudy.analysis.values import Value
from pgstudy.present import show, theme


@contextmanager
def custom(*, title: str, alt: str, height: float = 3.9) -> Iterator[Figure]:
    """An empty figure in the common style, which is shown when the block ends."""
    with theme.canvas(title, height) as figure:
        yield figure
        show.figure(figure, alt=alt)


def titled(title: str, value: Value) -> str:
    return title + (" (a survey, in few blocks)" if value.is_survey else "")


def legend(figure: Figure, handles: Mapping[str, Any]) -> None:
    if handles:
        longest = max(map(len, handles))
        fitting = (
            len(handles) if sum(len(text) + 7 for text in handles) < 100 else 96 // (longest + 7)
        )
        columns = max(1, min(len(handles), fitting))
        figure.legend(
            list(handles.values()), list(handles), loc="outside lower center", ncols=columns
        )
