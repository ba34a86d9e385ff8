"""Query plans: their shape, and the difference between two. Estimates are no part of a shape."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any

__all__ = ["difference", "nodes", "shape", "text", "verdict"]

Plan = Mapping[str, Any]
_STRATEGIES = {"Hashed": "Hash", "Sorted": "Group", "Mixed": "Mixed"}


def describe(node: Plan) -> str:
    """Only what every release words alike. Aliases and conditions are printed differently."""
    name = node["Node Type"]
    if name in ("Aggregate", "SetOp"):
        name = _STRATEGIES.get(node.get("Strategy", ""), "") + name
    words = [
        f"{role}:" if (role := node.get("Parent Relationship")) in ("InitPlan", "SubPlan") else "",
        "Parallel" if node.get("Parallel Aware") else "",
        mode if (mode := node.get("Partial Mode")) != "Simple" else "",
        name,
        f"({join})" if (join := node.get("Join Type", "Inner")) != "Inner" else "",
        "Backward" if node.get("Scan Direction") == "Backward" else "",
        f"using {node['Index Name']}" if "Index Name" in node else "",
        f"on {node['Relation Name']}" if "Relation Name" in node else "",
    ]
    return " ".join(filter(None, words))


def walk(node: Plan, depth: int = 0) -> Iterator[tuple[str, Plan]]:
    yield "  " * depth + describe(node), node
    for child in node.get("Plans", ()):
        yield from walk(child, depth + 1)


def nodes(plan: Plan) -> list[Plan]:
    return [node for _, node in walk(plan["Plan"])]


def shape(plan: Plan) -> list[str]:
    if "Text" in plan:  # before 9.0
        return [re.sub(r"\s+\(cost=.*", "", line) for line in plan["Text"] if "(cost=" in line]
    return [line for line, _ in walk(plan["Plan"])]


def text(plan: Plan) -> str:
    """A plan from `pg.explain` as an indented tree, with its estimated rows."""
    if "Text" in plan:
        return "\n".join(plan["Text"])
    return "\n".join(f"{line}  (rows={node.get('Plan Rows')})" for line, node in walk(plan["Plan"]))


def _comparable(before: Plan, after: Plan) -> bool:
    return ("Text" in before) == ("Text" in after)


def verdict(before: Plan | None, after: Plan | None) -> str:
    """Either "plan changed" or "same plan", or else why the two can't be compared."""
    if not before or not after:
        return "no plan"
    if not _comparable(before, after):
        return "plans in different formats"
    return "plan changed" if difference(before, after) else "same plan"


def difference(before: Plan | None, after: Plan | None) -> str:
    """A diff of the two shapes, in which each keeps its own nesting. Empty if they are the same."""
    if not before or not after or not _comparable(before, after):
        return ""
    old, new = shape(before), shape(after)
    if old == new:
        return ""
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
    lines = []
    for change, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        if change == "equal":
            lines += [f"  {line}" for line in new[new_from:new_to]]
        else:
            lines += [f"- {line}" for line in old[old_from:old_to]]
            lines += [f"+ {line}" for line in new[new_from:new_to]]
    return "\n".join(lines)
