"""What must not reach a report, the store or the screen."""

import re
from urllib.parse import unquote


def holds_password(text: str) -> bool:
    """Judged on the text, since a badly quoted password may parse as something else."""
    # A colon before the last @ of a URI is a password's, unless it is a port's.
    in_uri = r"://[^/]*:[^/]*@|://[^/@]*:(?!\d+/)[^@]*@"
    return bool(re.search(rf"password\s*=|{in_uri}", unquote(text), re.IGNORECASE))


def without_paths(text: str) -> str:
    """Stored messages and settings get published, so only a path's last part is kept."""
    # The last part of a home folder is its user's name.
    text = re.sub(r"(?<![\w/])(/home|/Users)/[^/\s\",]+", r"\1", text)
    return re.sub(r"(?<![\w/])/(?:(?:[^/\n\"',:]|(?<=\w)'(?=\w))+/)+", ".../", text)
