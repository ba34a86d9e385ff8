"""Blocks as plain text, at the width of a mailing list or a terminal."""

import re
import textwrap

from pgstudy.present.blocks import (
    Block,
    Bullets,
    Code,
    Figure,
    Flame,
    Paragraph,
    Plans,
    Prose,
    Table,
)

WIDTH = 72
_GAP = "  "


def _plain(text: str) -> str:
    """Control characters in a name would act on the reader's terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def wrap(text: str, first: str = "", rest: str = "", width: int = WIDTH) -> str:
    return textwrap.fill(
        _plain(" ".join(text.split())),
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
    )


def fragment(block: Block, width: int = WIDTH) -> str:
    match block:
        case Prose(markdown):
            return "\n\n".join(_prose(part, width) for part in re.split(r"\n\s*\n", markdown))
        case Paragraph(text, warning):
            return wrap(f"Warning: {text}" if warning else text, width=width)
        case Bullets(items):
            return "\n".join(wrap(item, "- ", "  ", width) for item in items)
        case Code(text, _, caption):
            # Never folded, as it must run when it is copied.
            lines = "\n".join(map(_plain, text.expandtabs(4).splitlines()))
            return "\n\n".join(filter(None, [wrap(caption, width=width), lines]))
        case Figure():
            return ""
        case Plans() | Flame():
            return "\n\n".join(fragment(part, width) for part in block.as_code())
        case Table():
            return "\n\n".join(
                filter(None, [wrap(block.caption, width=width), _table(block, width)])
            )


def _prose(paragraph: str, width: int) -> str:
    paragraph = re.sub(r"\[(.*?)\]\((.*?)\)", r"\1 <\2>", paragraph).replace("**", "")
    paragraph = paragraph.replace("`", "")
    if heading := re.match(r"(#+) (.*)", paragraph):
        underline = ("=" if len(heading[1]) <= 2 else "-") * min(len(heading[2]), width)
        return f"{wrap(heading[2], width=width)}\n{underline}"
    items = re.split(r"\n(?=- )", paragraph)
    return "\n".join(
        wrap(item, rest=("  " if item.startswith("- ") else ""), width=width) for item in items
    )


def _table(table: Table, width: int) -> str:
    rows = [list(map(_plain, row)) for row in table.rows]
    # A heading may break between words, and so need not widen its column.
    widths = [
        max(len(text) for text in (*(row[index] for row in rows), *name.split(), " "))
        for index, name in enumerate(table.columns)
    ]
    spare = width - sum(widths) - len(_GAP) * (len(widths) - 1)
    if spare < 0:
        return "\n\n".join(_record(table.columns, row, width) for row in rows)
    for index, name in enumerate(table.columns):
        if 0 < (extra := len(name) - widths[index]) <= spare:
            widths[index] += extra
            spare -= extra
    headings = [textwrap.wrap(_plain(n), w) for n, w in zip(table.columns, widths, strict=True)]
    height = max(map(len, headings))
    head = zip(*([""] * (height - len(lines)) + lines for lines in headings), strict=True)
    return "\n".join(
        _GAP.join(
            text.rjust(size) if numeric else text.ljust(size)
            for text, size, numeric in zip(row, widths, table.numeric, strict=True)
        ).rstrip()
        for row in (*head, ["-" * size for size in widths], *rows)
    )


def _record(columns: list[str], row: list[str], width: int) -> str:
    """A row that is too wide for columns: its first cell, and the others below it."""
    fields = [f"{name}: {text}" for name, text in zip(columns, row, strict=True) if text]
    return "\n".join(
        wrap(field, ("  " if n else ""), "    ", width) for n, field in enumerate(fields)
    )
