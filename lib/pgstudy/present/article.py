"""An executed notebook as an article: its prose and results, less the plumbing.

Cell tags steer it: `findings` moves to the top, `show` keeps a cell's code, `explore` and `hide`
leave a cell out, `mail` keeps it for the mail alone, and `if:NAME` and `unless:NAME` keep it by
whether that parameter is set.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from bs4 import BeautifulSoup

from pgstudy.errors import CheckFailed
from pgstudy.present import blocks, to_text
from pgstudy.present.blocks import Block, Code, Figure, Paragraph, Prose, Table
from pgstudy.store.runs import Run

BRACKETS = (
    "Brackets hold 95% intervals across blocks. A block is one repeat of the whole measurement, on "
    "new servers."
)


@dataclass
class Article:
    title: str
    byline: str
    tags: list[str]
    findings: list[Block]
    body: list[Block]
    # What a mail has in place of the body.
    mail: list[Block] = field(default_factory=list)
    # Why the run counts as failed, though its report is whole.
    failure: CheckFailed | None = None

    @classmethod
    def of(cls, notebook: Any, run: Run) -> "Article":
        about = notebook.metadata.get("pgstudy", {})
        byline = f"Measured on {run.started_at:%-d %B %Y} with pgstudy, run {run.run_id}"
        article = cls("", byline, list(about.get("tags", ["postgresql", "performance"])), [], [])
        for cell in notebook.cells:
            tags = set(cell.metadata.get("tags", ()))
            if not _wanted(tags, run.parameters):
                continue
            source = cell.source.strip()
            if cell.cell_type == "markdown" and source.startswith("# ") and not article.title:
                heading, _, source = source.partition("\n")
                article.title = heading[2:].strip()
            part = article.findings if "findings" in tags else article.body
            part = article.mail if "mail" in tags else part
            if cell.cell_type == "markdown" and source:
                part.append(Prose(source.strip()))
            if cell.cell_type == "code" and "show" in tags:
                part.append(Code(source, "python"))
            for output in cell.get("outputs", ()):
                part.extend(_blocks(output))
        article.title = str(run.parameters.get("title") or article.title or run.study)
        article.findings = _with_bullets_joined(article.findings)
        if re.search(r"\([\d.,%×]+ to [\d.,%×]+[;)]", article.findings_as_text()):
            article.findings.insert(_after_the_figure(article.findings), Paragraph(BRACKETS))
        article.body = _without_empty_sections(article.body)
        return article

    @property
    def blocks(self) -> list[Block]:
        return self.findings + self.body

    def findings_as_text(self) -> str:
        return "\n\n".join(filter(None, map(to_text.fragment, self.findings)))

    @property
    def description(self) -> str:
        leads = [block.text for block in self.findings if isinstance(block, blocks.Lead)]
        firsts = [block.items[0] for block in self.findings if isinstance(block, blocks.Bullets)]
        return [*leads, *firsts, self.title][0]


def _after_the_figure(findings: list[Block]) -> int:
    figures = (place + 1 for place, block in enumerate(findings) if isinstance(block, Figure))
    return next(figures, len(findings))


def _with_bullets_joined(parts: list[Block]) -> list[Block]:
    joined: list[Block] = []
    for block in parts:
        if isinstance(block, blocks.Bullets) and joined and isinstance(joined[-1], blocks.Bullets):
            joined[-1].items += block.items
        else:
            joined.append(block)
    return joined


def _without_empty_sections(body: list[Block]) -> list[Block]:
    """Drop each heading whose cells had nothing to show in this run."""

    def depth(text: str) -> int:
        return len(text) - len(text.lstrip("#"))

    kept: list[Block] = []
    for block in body:
        level = depth(block.markdown) if isinstance(block, Prose) else 0
        while level and kept and isinstance(last := kept[-1], Prose):
            before, _, line = last.markdown.rpartition("\n")
            if depth(line) < level:
                break
            kept[-1:] = [Prose(before.rstrip())] if before else []
        kept.append(block)
    return kept


def _wanted(tags: set[str], parameters: Mapping[str, Any]) -> bool:
    conditions = [tag.partition(":") for tag in tags if tag.startswith(("if:", "unless:"))]
    return not tags & {"explore", "hide"} and all(
        bool(parameters.get(name)) == (word == "if") for word, _, name in conditions
    )


def _blocks(output: Any) -> Iterator[Block]:
    data = output.get("data", {})
    if output.get("name") == "stdout":
        yield Code(output.text.rstrip())
    elif blocks.MIME in data:
        yield blocks.load(data[blocks.MIME])
    elif "image/png" in data:
        about = output.metadata.get("image/png", {})
        alt = about.get("alt", "A figure of this run's results")
        yield Figure("".join(data["image/png"].split()), alt, about.get("narrow", ""))
    elif "text/markdown" in data:
        yield Prose(data["text/markdown"])
    elif "<table" in data.get("text/html", ""):
        # A data frame that a writer left as a cell's last line.
        head, *rows = (
            [cell.get_text() for cell in row.find_all(["th", "td"])]
            for row in BeautifulSoup(data["text/html"], "html.parser").find_all("tr")
        )
        width = max(map(len, [head, *rows]))
        head, *rows = ([""] * (width - len(row)) + row for row in [head, *rows])
        yield Table(head, rows, [False] * width)
