"""The marked block in AGENTS.md, or a host's equivalent, that teaches an agent the commands."""

import re

from pibmo_relay.install.plan import FilePlan, with_paragraph, without_span
from pibmo_relay.install.scripts import render
from pibmo_relay.model.errors import RelayError

SHARED = "AGENTS.md"
BEGIN = "<!-- pibmo-relay:begin (pibmo-relay-install rewrites this block) -->"
END = "<!-- pibmo-relay:end -->"


def add(plan: FilePlan, name: str, instance: str) -> None:
    text = plan.read(name) or ""
    if BEGIN not in text and name != SHARED and re.search(r"(?m)^@(\./)?AGENTS\.md\s*$", text):
        # The host would read the block twice if it were in both files.
        return add(plan, SHARED, instance)
    block = f"{BEGIN}\n{render('guide.md', instance)}{END}\n"
    span = _span(text, name)
    plan.write(
        name, text[: span[0]] + block + text[span[1] :] if span else with_paragraph(text, block)
    )
    return None


def remove(plan: FilePlan, name: str) -> None:
    text = plan.read(name) or ""
    if span := _span(text, name):
        plan.write(name, without_span(text, *span))


def _span(text: str, name: str) -> tuple[int, int] | None:
    if BEGIN not in text and END not in text:
        return None
    block = re.search(f"{re.escape(BEGIN)}.*{re.escape(END)}\n?", text, re.DOTALL)
    if block is None or text.count(BEGIN) + text.count(END) != 2:
        raise RelayError(
            "bad_settings",
            f"{name} should have one pibmo-relay:begin line and then one pibmo-relay:end line. "
            "Mend or delete that block.",
        )
    return block.span()
