"""The wrapper and the session hook in `tools/`, and telling them from a person's own scripts."""

import re
import zlib
from importlib.resources import files
from pathlib import Path

from pibmo_relay.install.plan import FilePlan, with_paragraph
from pibmo_relay.model.errors import RelayError

ATTRIBUTES = "tools/.gitattributes"

_SESSION = "-session-start"
_STAMP = "# Written by pibmo-relay-install, which will not replace it once edited. Checksum: "
_STAMPED = re.compile(f"^{re.escape(_STAMP)}([0-9a-f]{{8}})\n", re.MULTILINE)


def wrapper(instance: str) -> str:
    return f"tools/{instance}.sh"


def session_hook(instance: str) -> str:
    return f"tools/{instance}{_SESSION}.sh"


def server_name(instance: str) -> str:
    """Hosts allow fewer characters in an MCP server's name than an instance's may have."""
    return re.sub(r"[^A-Za-z0-9_-]", "-", instance)


def render(template: str, instance: str) -> str:
    text = (files("pibmo_relay.install") / "templates" / template).read_text("utf-8")
    return text.replace("@NAME@", instance).replace("@SERVER@", server_name(instance))


def installed_instances(root: Path) -> set[str]:
    """The instances that have a generated script in this checkout."""
    return {
        path.stem.removesuffix(_SESSION) if b" hook start " in head else path.stem
        for path in root.glob("tools/*.sh")
        if _STAMP.encode() in (head := _head(path))
    }


def add(plan: FilePlan, instance: str) -> None:
    """Raises RelayError if either script's place is taken by something a person wrote."""
    templates = {wrapper(instance): "wrapper.sh", session_hook(instance): "session-start.sh"}
    for name, template in templates.items():
        text = plan.read(name)
        if text is not None and not _is_untouched(text):
            cause = "has been edited" if _STAMP in text else "is not the installer's"
            raise RelayError(
                "file_in_the_way",
                f"{name} {cause}, so it is not replaced. Move it away, or choose another "
                "name for the command with --instance.",
            )
        plan.write(name, _stamped(render(template, instance)), script=True)
    attributes = plan.read(ATTRIBUTES)
    if not {*_line_ends(instance).splitlines()[1:]} <= {*(attributes or "").splitlines()}:
        plan.write(ATTRIBUTES, with_paragraph(attributes, _line_ends(instance)))


def remove(plan: FilePlan, instance: str) -> None:
    plan.remove_paragraph(ATTRIBUTES, _line_ends(instance))
    for name in (wrapper(instance), session_hook(instance)):
        if _STAMP.encode() not in _head(plan.root / name):
            continue
        if _is_untouched(plan.read(name) or ""):
            plan.write(name, None, script=True)
        else:
            plan.notes.append(f"{name} is no longer used, but it was edited, so it stays.")


def _line_ends(instance: str) -> str:
    return (
        "# A shell cannot run these with CRLF line ends, which core.autocrlf would give them.\n"
        f"/{instance}.sh text eol=lf\n/{instance}{_SESSION}.sh text eol=lf\n"
    )


def _stamped(script: str) -> str:
    shebang, _, rest = script.partition("\n")
    return f"{shebang}\n{_STAMP}{zlib.crc32(script.encode()):08x}\n{rest}"


def _is_untouched(text: str) -> bool:
    return text == _stamped(_STAMPED.sub("", text, count=1))


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(600)
    except OSError:
        return b""
