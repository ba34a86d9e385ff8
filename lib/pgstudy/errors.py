"""Errors that are a message to the user, and show no traceback."""

import difflib
import errno
from collections.abc import Iterable

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class StudyError(Exception):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the traceback."""
        return [str(self)]


class InputError(StudyError):
    """The user's input is wrong. The command line exits with status 2."""


class StatementFailed(InputError):
    """The server refused some SQL. `public` says why without any of the user's data."""

    def __init__(self, message: str, *, public: str = "", sqlstate: str | None = None) -> None:
        super().__init__(message)
        self.public = public
        self.sqlstate = sqlstate
        # The server's own words on the table, the constraint and the detail. They are private.
        self.fields: dict[str, str] = {}


class BuildFailed(InputError):
    """A source tree does not compile."""


class RunError(StudyError):
    """The run failed. The command line exits with status 1."""


class ProgramFailed(RunError):
    """A program that we started ended with an error, and the message has its words."""


class ProgramTimedOut(RunError):
    """A program that we started was ended, as it took too long."""


class StoreHeld(RunError):
    """Another program has the store open."""


class CheckFailed(RunError):
    """The run is whole and has its report, but the notebook found the result unacceptable."""


class CheckUndecided(CheckFailed):
    """The same, where the result could be neither passed nor failed. The exit status is 3."""


class ServerCrashed(StudyError):
    """The server crashed or gave up. The trial is stored as failed, and the run goes on."""


class TrialSkipped(StudyError):
    """This machine or release can't run the arm. The reason is stored in place of samples."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The remedy for a name that is not known: the nearest one, or else all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."


def disk_full() -> RunError:
    return RunError(
        "The disk is full. Every finished trial is kept. Free some space (`pgstudy clean` shows "
        "what the cache holds), or move to a larger disk with PGSTUDY_CACHE, or with "
        "PGSTUDY_DATA for the results."
    )
