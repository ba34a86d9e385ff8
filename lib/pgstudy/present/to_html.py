"""Blocks as HTML, and an article as one page that needs no network."""

from html import escape
from importlib.resources import files

import mistune
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from pgstudy.present.blocks import (
    Block,
    Bullets,
    Code,
    Figure,
    Lead,
    Paragraph,
    Prose,
    Table,
)

PHONE_COLUMNS = 48
# Cells with one of these words get its colour.
_TONES = {
    "reproduced": "good",
    "faster": "good",
    "not reproduced": "bad",
    "slower": "bad",
    "different rows": "bad",
    "failed": "bad",
    "inconclusive": "unsure",
    "not tested": "muted",
}
_markdown = mistune.create_markdown(escape=False, plugins=["table", "strikethrough"])


def fragment(block: Block) -> str:
    match block:
        case Prose(markdown):
            return str(_markdown(markdown))
        case Lead(text):
            return f'<p class="lead">{escape(text)}</p>'
        case Paragraph(text, warning):
            return (
                f'<p class="warning"><b>Warning.</b> {escape(text)}</p>'
                if warning
                else f"<p>{escape(text)}</p>"
            )
        case Bullets(items):
            return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"
        case Code(text, language, caption):
            code = highlight(text, get_lexer_by_name(language or "text"), HtmlFormatter())
            return f"{_caption(caption)}{code}"
        case Figure(png, alt, narrow):
            source = f'<source media="(max-width: 640px)" srcset="data:image/png;base64,{narrow}">'
            image = f'<img src="data:image/png;base64,{png}" alt="{escape(alt)}">'
            return f"<figure><picture>{source if narrow else ''}{image}</picture></figure>"
        case Table():
            return _table(block)


def _caption(text: str) -> str:
    return f'<p class="caption">{escape(text)}</p>' if text else ""


def _table(table: Table) -> str:
    def cell(tag: str, text: str, index: int) -> str:
        side = "right" if table.numeric[index] else "left"
        content = f'<b class="{_TONES[text]}">{text}</b>' if text in _TONES else escape(text)
        label = f' data-label="{escape(table.columns[index])}"' if wordy and tag == "td" else ""
        return f'<{tag} class="{side}" style="text-align:{side}"{label}>{content}</{tag}>'

    def row(tag: str, texts: list[str]) -> str:
        return f"<tr>{''.join(cell(tag, text, index) for index, text in enumerate(texts))}</tr>"

    # A table that would not fit a phone is set as cards there.
    words = [max(name.split() or [""], key=len) for name in table.columns]
    widths = [max(map(len, column)) for column in zip(words, *table.rows, strict=True)]
    wordy = sum(widths) + 3 * len(widths) > PHONE_COLUMNS
    body = "\n".join(row("td", texts) for texts in table.rows)
    return (
        f'{_caption(table.caption)}<div class="table{" wordy" if wordy else ""}"><table>'
        f"<thead>{row('th', table.columns)}</thead><tbody>{body}</tbody></table></div>"
    )


def page(title: str, byline: str, blocks: list[Block]) -> str:
    style = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    style += HtmlFormatter(style="friendly", nobackground=True).get_style_defs(".highlight")
    body = "\n".join(map(fragment, blocks))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{escape(title)}</title>
<style>{style}</style>
</head>
<body><main>
<h1>{escape(title)}</h1>
<p class="byline">{escape(byline)}</p>
{body}
</main></body>
</html>
"""
