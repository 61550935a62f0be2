"""Changing the value of a JSON file while keeping its layout and its comments."""

import json
import re
from typing import Any, NamedTuple

_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = r"//[^\n]*|/\*(?s:.*?)\*/"
_STRING_OR_COMMENT = re.compile(f"{_STRING}|({_COMMENT})")


class _Item(NamedTuple):
    """One entry of an object or a list, as written: `lead`, `key`, `value`, `tail`, a comma."""

    lead: str
    key: str
    value: str
    tail: str


def parse(text: str, *, comments: bool) -> dict[str, Any]:
    """The object in `text`, which may be empty. Raises ValueError, naming the line."""
    source = _without_comments(text) if comments else text
    try:
        value = json.loads(source, object_pairs_hook=_without_repeats) if source.strip() else {}
    except json.JSONDecodeError as error:
        cause = error.msg
        if not comments and text.startswith(("//", "/*"), error.pos):
            cause = "a comment, which makes the host ignore the whole file"
        raise ValueError(f"line {error.lineno}: {cause}") from None
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    return value


def rewrite(text: str, value: dict[str, Any]) -> str:
    """`text`, changed as little as it can be to hold `value`. Empty if nothing is left in it."""
    plain = _without_comments(text)
    if not value and plain == text:
        return ""
    if not plain.strip():
        return _joined(text.rstrip(), _written(value, "", "  "))
    indent = re.search(r'(?m)^([ \t]+)"', plain)
    start, end = plain.index("{"), plain.rindex("}") + 1
    patched = _patched(text[start:end], value, "", indent[1] if indent else "  ")
    return text[:start] + patched + text[end:]


def _patched(text: str, new: Any, margin: str, step: str) -> str:
    old = json.loads(_without_comments(text))
    if old == new:
        return text
    if type(old) is not type(new) or not isinstance(new, dict | list):
        return _joined(_comments(text, margin), _written(new, margin, step))
    items, closing = _items(text)
    inner = margin + step
    left = dict(new) if isinstance(new, dict) else dict(enumerate(new))
    pieces, loose = [], ""
    for number, (item, was) in enumerate(zip(items, old, strict=True)):
        key = was if isinstance(old, dict) else next(iter(left), None)
        if key not in left or (
            isinstance(old, list) and was != left[key] and len(old) - number > len(left)
        ):
            loose = _joined(loose, item.lead.rstrip()) + _comments("".join(item[1:]), inner)
            continue
        value = _patched(item.value, left.pop(key), inner, step)
        pieces.append(_joined(loose, item.lead + item.key + value + item.tail))
        loose = ""
    # What follows a comma stays after it, so a remark at the end of a line stays on that line.
    for key, value in left.items():
        loose, closing = _joined(loose, closing.rstrip()), f"\n{margin}"
        name = f"{_written(key, '', '')}: " if isinstance(new, dict) else ""
        pieces.append(f"{loose}\n{inner}{name}{_written(value, inner, step)}")
        loose = ""
    return text[0] + ",".join(pieces) + _joined(loose, closing + text[-1])


def _items(text: str) -> tuple[list[_Item], str]:
    """The entries of an object or a list, and what stands between the last and the bracket."""
    plain, decoder = _without_comments(text), json.JSONDecoder()

    def past_space(at: int) -> int:
        return len(plain) - len(plain[at:].lstrip())

    items, at = [], 1
    while (start := past_space(at)) < len(text) - 1:
        value = start
        if text[0] == "{":
            value = past_space(past_space(decoder.raw_decode(plain, start)[1]) + 1)
        end = decoder.raw_decode(plain, value)[1]
        comma = past_space(end)
        more = plain[comma] == ","
        tail = text[end:comma] if more else ""
        items.append(_Item(text[at:start], text[start:value], text[value:end], tail))
        at = comma + 1 if more else end
    return items, text[at:-1]


def _comments(text: str, margin: str) -> str:
    """The comments in text that is being dropped, each on a line of its own."""
    return "".join(f"\n{margin}{found}" for found in _STRING_OR_COMMENT.findall(text) if found)


def _joined(comments: str, text: str) -> str:
    """`text` after `comments`, where a `//` cannot swallow it."""
    return comments + ("\n" if comments and text[:1] not in ("", "\n") else "") + text


def _written(value: Any, margin: str, step: str) -> str:
    text = json.dumps(value, indent=step, ensure_ascii=False).replace("\n", f"\n{margin}")
    return text.encode(errors="backslashreplace").decode()


def _without_comments(text: str) -> str:
    """`text` with spaces for its comments, so that everything else stays where it is."""
    return _STRING_OR_COMMENT.sub(lambda m: re.sub(r"[^\n]", " ", m[0]) if m[1] else m[0], text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise ValueError(f"the key {max(keys, key=keys.count)!r} appears twice")
    return dict(pairs)
