"""The SQL files beside this module. They keep to what every release from 8.0 accepts."""

import re
from decimal import Decimal
from importlib.resources import files

TABLES = ("region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem")
LOAD_FILES = ("schema", "primary_keys", "indexes", "covering_indexes", "foreign_keys")


def statements(name: str) -> list[str]:
    """Those in one of `LOAD_FILES`."""
    text = files(__package__).joinpath(f"sql/{name}.sql").read_text(encoding="utf-8")
    return [part.strip() for part in re.sub(r"(?m)^--.*\n", "", text).split(";") if part.strip()]


def query(number: int, scale_factor: float) -> str:
    """One of the 22 queries, with the specification's validation parameters."""
    [text] = statements(f"q{number:02}")
    return text.replace(":fraction", f"{Decimal('0.0001') / Decimal(str(scale_factor)):.12f}")
