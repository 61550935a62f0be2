"""`pibmo-relay hook`: one event in, at most one answer out, and no failure whatever happens.

This runs after every tool call. While nothing has changed it loads none of the lazy
imports, and the others keep to the cheapest parts of the standard library.
"""

import json
import os
import select
import signal
import sys

from pibmo_relay.app import polling
from pibmo_relay.app.renewal import keep_leases
from pibmo_relay.app.startup import load_without_certificates
from pibmo_relay.hooks.state import AgentSession
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.text import inert
lazy from pibmo_relay.app.offline import has_remote
lazy from pibmo_relay.hooks import news
lazy from pibmo_relay.hooks.codex import wake
lazy from pibmo_relay.hooks.edit import refusal
lazy from pibmo_relay.hooks.idle import watch

# What Claude Code and Codex call each event, and what Gemini CLI does.
EVENTS = {
    "start": ("SessionStart", "SessionStart"),
    "prompt": ("UserPromptSubmit", "BeforeAgent"),
    "tool": ("PostToolUse", "AfterTool"),
    "stop": ("Stop", "AfterAgent"),
    "edit": ("PreToolUse", "BeforeTool"),
}
USAGE = f"usage: pibmo-relay hook [{'|'.join(EVENTS)}|idle] [--store DIR] [--role ROLE] [--codex]"

# Seconds that a hook may take in all.
DEADLINE = 10
_STDIN_PATIENCE = 2.0
# Hosts cut long context short, so more lines than this wait for the next hook.
_MAX_LINES = 6


class _OutOfTime(BaseException):
    """Like KeyboardInterrupt, it has to pass through any handler on its way out."""


def main(argv: list[str]) -> int:
    """Run a hook from its command line. Bad usage gives 1, since hosts take 2 for "block"."""
    options: dict[str, str] = {}
    words = iter(argv)
    for word in words:
        name, _, value = word.partition("=")
        if name in ("--store", "--role", "--from") and (value := value or next(words, "")):
            options["store" if name == "--store" else "role"] = value
        elif word in (*EVENTS, "idle"):
            options["event"] = word
        elif word == "--codex":
            options["host"] = "codex"
        elif word in ("-h", "--help"):
            print(f"{USAGE}\n\nTell an agent about its mail. Reads the host's JSON on stdin.")
            return 0
        elif word not in ("--json", "--quiet", "-q"):
            print(f"pibmo-relay: unexpected {inert(word, 60)!r}. {USAGE}", file=sys.stderr)
            return 1
    return run(**options)


def run(
    event: str | None = None,
    store: str | None = None,
    role: str | None = None,
    host: str | None = None,
) -> int:
    """Answer the event on stdin: in the host's JSON if it named the event, or else in text.

    Returns the exit status, which is 0 unless `idle` has mail to wake the agent for.
    """
    payload: dict[str, object] = {}
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(DEADLINE)
    try:
        payload = _read_payload()
        named = (key for key, names in EVENTS.items() if payload.get("hook_event_name") in names)
        event = event or next(named, "start")
        session, folder = _find_session(payload, store, role)
        if event == "idle":
            signal.alarm(0)
            return _wake(session, role, payload, host)
        if event == "edit":
            _print(refusal(payload, session, folder, role))
            return 0
        # A subagent would use up the announcement, and its parent would never hear of the mail.
        if not (event == "tool" and payload.get("agent_id")):
            _check(event, payload, session, folder, role)
        if session.role:
            keep_leases(session.store, session.role)
    except (_OutOfTime, Exception) as error:  # noqa: BLE001 - no fault may reach the agent's loop
        signal.alarm(0)
        # With nowhere to remember having said it, a problem is not said after each tool call.
        if event == "idle" and host == "codex":
            _answer("stop", payload, "", [_describe(error)])
        elif event not in ("tool", "idle", "edit"):
            _answer(event or "start", payload, "", [_describe(error)])
    finally:
        signal.alarm(0)
    return 0


def _find_session(
    payload: dict[str, object], given: str | None, role: str | None
) -> tuple[AgentSession, str]:
    folder = payload.get("cwd")
    if not (isinstance(folder, str) and os.path.isdir(folder)):
        folder = polling.current_folder() or os.sep
    given = given and os.path.abspath(os.path.expanduser(given))
    os.chdir(folder)
    return AgentSession(
        polling.find_store(given), str(payload.get("session_id") or folder), role
    ), folder


def _wake(
    session: AgentSession, role: str | None, payload: dict[str, object], host: str | None
) -> int:
    # Without its terminal interface, as under `claude -p`, Claude Code waits for this hook to end.
    if host != "codex" and os.environ.get("CLAUDE_CODE_ENTRYPOINT", "cli") != "cli":
        return 0
    load_without_certificates()
    if not (text := watch(session, role)):
        return 0
    if host == "codex":
        wake(str(payload["session_id"]), text)
        return 0
    print(text, file=sys.stderr)
    return 2


def _has_news(session: AgentSession) -> bool:
    store = session.store
    failure = session.has_remote and polling.last_failure(store)
    return (
        not session.commit
        or session.commit != polling.local_commit(store)
        or polling.has_notices(store)
        or bool(failure and failure not in session.problems)
    )


def _check(
    event: str, payload: dict[str, object], session: AgentSession, folder: str, role: str | None
) -> None:
    store = session.store
    if event == "tool":
        if session.has_remote:
            polling.poll_if_due(store)
        if not _has_news(session):
            return

    load_without_certificates()
    with news.locked(session, wait=event != "tool") as ours:
        if not ours:
            return
        if event == "start" or not os.path.isdir(session.folder):
            session.folder = folder
        # An agent that wanders into a teammate's worktree is still the member that it began as.
        os.chdir(session.folder)
        lines = polling.poll_and_wait(store) if event != "tool" and has_remote(store) else []
        try:
            found = news.look(event, session, role, payload.get("stop_hook_active") is True)
            if found.needs_fetch and event == "tool":
                lines = found.notices + polling.poll_and_wait(store)
                found = news.look(event, session, role, continuing=False)
        except _OutOfTime as error:
            # Probably a large index is being built, which has to finish somewhere.
            polling.sync_in_background(store)
            found = news.News("", [], [_describe(error)])
        signal.alarm(0)
        lines = session.unreported([*dict.fromkeys(found.problems + lines + found.notices)])
        for line in lines[_MAX_LINES:]:
            session.problems.remove(line)
            polling.keep_notice(store, line)
        _answer(event, payload, found.text, lines[:_MAX_LINES])
        session.save()


def _answer(event: str, payload: dict[str, object], text: str, problems: list[str]) -> None:
    trouble = "\n".join(f"pibmo-relay: {inert(problem, 400)}" for problem in problems)
    context = "\n".join(filter(None, (text, trouble)))
    if not context:
        return
    name = payload.get("hook_event_name")
    answer: dict[str, object] = {"systemMessage": trouble} if trouble else {}
    if event != "stop":
        answer["hookSpecificOutput"] = {"hookEventName": name, "additionalContext": context}
    elif text:
        answer |= {"decision": "block", "reason": text}
    _print(json.dumps(answer) if name else context)


def _print(output: str) -> None:
    # Past sys.stdout, whose last flush would turn a closed pipe into an exit code.
    try:  # noqa: SIM105 - contextlib is slow to import
        os.write(1, output.encode(errors="replace") + b"\n" if output else b"")
    except OSError:
        pass


def _read_payload() -> dict[str, object]:
    # Run by hand, a hook may have a terminal or an idle pipe for its stdin.
    if os.isatty(0) or not select.select([0], [], [], _STDIN_PATIENCE)[0]:
        return {}
    try:
        payload = json.loads(sys.stdin.buffer.read())
    except ValueError:
        return {}
    return payload if isinstance(payload, dict) else {}


def _give_up(*_: object) -> None:
    raise _OutOfTime


def _describe(error: BaseException) -> str:
    if isinstance(error, _OutOfTime):
        return f"Mail was not checked: that took over {DEADLINE} s. It will be tried again."
    if isinstance(error, RelayError):
        return f"Mail was not checked. {error}"
    return f"Mail was not checked: {error!r}. Run `pibmo-relay doctor`."
