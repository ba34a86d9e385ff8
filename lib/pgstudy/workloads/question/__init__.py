"""A user's own question: its arms and queries, trying them out, and what came of timing them."""

from importlib import import_module
from typing import Any

# Imported on first use, so that a parameter file is refused without loading pandas.
_HOMES = {
    **dict.fromkeys(
        [
            "Arms",
            "Queries",
            "Sweep",
            "Cache",
            "Configuration",
            "Replay",
            "Ideas",
            "EarlierQuestion",
        ],
        "forms",
    ),
    "Question": "question",
    "try_out": "tryout_comparing",
    "Checks": "checks",
    "Outcome": "outcome",
    **dict.fromkeys(["tried", "timed", "examined", "with_jit"], "measuring"),
    "Coverage": "coverage",
    "repeat_script": "repeating",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
