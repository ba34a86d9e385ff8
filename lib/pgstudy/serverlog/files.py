"""From files, folders, globs and standard input to lines of text."""

import glob
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from pgstudy.errors import InputError

STDIN = "-"
_DAMAGE = ("error", "IsalError", "LZMAError", "ZstdError")


def expand(sources: Iterable[str]) -> list[str]:
    """The files that the sources name, each once."""
    found: dict[str, str] = {}
    for source in sources:
        if source == STDIN:
            found[source] = source
            continue
        path = Path(source).expanduser()
        matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        files = [
            file
            for match in sorted(matches)
            for file in (sorted(match.rglob("[!.]*")) if match.is_dir() else [match])
            if not file.is_dir()
        ]
        if not files:
            raise InputError(f"There is no log file at {source}. Check the path.")
        found |= {str(file.resolve()): str(file) for file in files}
    return list(found.values())


@contextmanager
def opened(file: str) -> Iterator[TextIO]:
    """As text, unpacked if its content is compressed."""
    from xopen import xopen

    try:
        with (
            open(sys.stdin.fileno() if file == STDIN else file, "rb", closefd=file != STDIN) as raw,
            xopen(raw, "rt", encoding="utf-8-sig", errors="replace", threads=0) as text,
        ):
            yield text
    except BrokenPipeError:
        raise
    except Exception as error:  # each kind of compression has errors of its own
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Can't read {file}: {error.strerror}.") from None
        if not isinstance(error, OSError | EOFError) and type(error).__name__ not in _DAMAGE:
            raise
        raise InputError(
            f"{file} is a damaged gzip or other compressed file ({error}). Fetch it again, or pipe "
            "what is left of it from zcat or its like, with - in place of its name."
        ) from None
