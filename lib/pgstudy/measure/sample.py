"""One timed step, with its evidence."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal


def without_paths(text: str) -> str:
    """Stored messages and settings get published, so only a path's last part is kept."""
    return re.sub(r"(?<![\w/])/(?:[^/\n\"',]+/)+", ".../", text)


@dataclass
class Sample:
    """`metrics` takes any further evidence that JSON can hold."""

    step: str
    seconds: float | None = None
    status: Literal["ok", "timeout", "error"] = "ok"
    metrics: dict[str, Any] = field(default_factory=dict)
    _release: str | None = None
    _load_rows: Callable[[], list[tuple[Any, ...]]] = field(default=list, repr=False)

    @property
    def rows(self) -> list[tuple[Any, ...]]:
        """The statement's rows. They are decoded here, outside the timed region."""
        return self._load_rows()

    def invalidate(self, reason: str) -> None:
        """Keep the sample as an error with no time, as for a wrong answer."""
        self.seconds, self.status = None, "error"
        self.metrics["error"] = without_paths(reason)
