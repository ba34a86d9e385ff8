"""Open a user's file that may be compressed. Its content says how, and not its name."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any, TextIO

from pgstudy.errors import InputError

STDIN = "-"
_DAMAGE = ("error", "IsalError", "LZMAError", "ZstdError")


def as_bytes(file: Path) -> AbstractContextManager[IO[bytes]]:
    return _opened(file, "rb")


def as_text(file: str) -> AbstractContextManager[TextIO]:
    or_else = ", or pipe what is left of it from zcat or its like, with - in place of its name"
    return _opened(file, "rt", or_else, encoding="utf-8-sig", errors="replace")


@contextmanager
def _opened(file: str | Path, mode: Any, or_else: str = "", **text: Any) -> Iterator[Any]:
    """`or_else` is one more way out of a damaged file, for the message."""
    from xopen import xopen

    try:
        with (
            open(sys.stdin.fileno() if file == STDIN else file, "rb", closefd=file != STDIN) as raw,
            xopen(raw, mode, threads=0, **text) as unpacked,
        ):
            yield unpacked
    except BrokenPipeError:
        raise
    except Exception as error:  # each kind of compression has errors of its own
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Can't read {file}: {error.strerror}.") from None
        if not isinstance(error, OSError | EOFError) and type(error).__name__ not in _DAMAGE:
            raise
        raise InputError(
            f"{file} is a damaged gzip or other compressed file ({error}). Fetch it again{or_else}."
        ) from None
