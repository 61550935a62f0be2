"""`pibmo-relay hook`: one event in, at most one answer out, and no failure whatever happens.

This runs after every tool call. While nothing has changed it loads no more than this module,
`state` and `locate`, which keep to the cheapest parts of the standard library.
"""

import json
import os
import select
import signal
import sys

from pibmo_relay.hooks import state
from pibmo_relay.locate import find_store
from pibmo_relay.model.errors import RelayError
from pibmo_relay.model.text import inert

# What Claude Code and Codex call each event, and what Gemini CLI does.
EVENTS = {
    "start": ("SessionStart", "SessionStart"),
    "prompt": ("UserPromptSubmit", "BeforeAgent"),
    "tool": ("PostToolUse", "AfterTool"),
    "stop": ("Stop", "AfterAgent"),
}
USAGE = f"usage: pibmo-relay hook [{'|'.join(EVENTS)}|idle] [--store DIR] [--role ROLE]"

# Seconds that a hook may take in all.
DEADLINE = 10
_STDIN_PATIENCE = 2.0


class _OutOfTime(BaseException):
    """Like KeyboardInterrupt, it has to pass through any handler on its way out."""


def main(argv: list[str]) -> int:
    """Run a hook from its command line. Bad usage gives 1, since hosts take 2 for "block"."""
    options: dict[str, str] = {}
    words = iter(argv)
    for word in words:
        name, _, value = word.partition("=")
        if name in ("--store", "--role") and (value := value or next(words, "")):
            options[name[2:]] = value
        elif word in (*EVENTS, "idle"):
            options["event"] = word
        elif word in ("-h", "--help"):
            print(f"{USAGE}\n\nTell an agent about its mail. Reads the host's JSON on stdin.")
            return 0
        elif word not in ("--json", "--quiet"):
            print(f"pibmo-relay: unexpected {inert(word, 60)!r}. {USAGE}", file=sys.stderr)
            return 1
    return run(**options)


def run(event: str | None = None, store: str | None = None, role: str | None = None) -> int:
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
            return _wake(session, role)
        # A subagent would use up the announcement, and its parent would never hear of the mail.
        if not (event == "tool" and payload.get("agent_id")):
            _check(event, payload, session, folder, role)
    except (_OutOfTime, Exception) as error:  # noqa: BLE001 - no fault may reach the agent's loop
        signal.alarm(0)
        # With nowhere to remember having said it, a problem is not said after each tool call.
        if event not in ("tool", "idle"):
            _answer(event or "start", payload, "", [_describe(error)])
    finally:
        signal.alarm(0)
    return 0


def _find_session(
    payload: dict[str, object], given: str | None, role: str | None
) -> tuple[state.Session, str]:
    folder = payload.get("cwd")
    folder = folder if isinstance(folder, str) and os.path.isdir(folder) else os.getcwd()
    given = given and os.path.abspath(os.path.expanduser(given))
    os.chdir(folder)
    return state.Session(find_store(given), str(payload.get("session_id") or folder), role), folder


def _wake(session: state.Session, role: str | None) -> int:
    from pibmo_relay.hooks.idle import watch

    text = watch(session, role)
    if text:
        print(text, file=sys.stderr)
    return 2 if text else 0


def _check(
    event: str, payload: dict[str, object], session: state.Session, folder: str, role: str | None
) -> None:
    store = session.store
    if event == "tool":
        state.sync_if_due(session)
        if session.commit and session.commit == state.local_commit(store):
            return

    from pibmo_relay.hooks import news

    with news.turn(session, wait=event != "tool") as ours:
        if not ours:
            return
        if event == "start" or not os.path.isdir(session.folder):
            session.folder = folder
        # An agent that wanders into a teammate's worktree is still the member that it began as.
        os.chdir(session.folder)
        delays = [] if event == "tool" else news.sync(store)
        try:
            text, problems = news.look(
                event, session, role, payload.get("stop_hook_active") is True
            )
        except _OutOfTime as error:
            # Probably a large index is being built, which has to finish somewhere.
            state.start_sync(store)
            text, problems = "", [_describe(error)]
        signal.alarm(0)
        _answer(event, payload, text, session.unreported(problems + delays))
        session.save()


def _answer(event: str, payload: dict[str, object], text: str, problems: list[str]) -> None:
    trouble = "\n".join(f"pibmo-relay: {inert(problem, 400)}" for problem in problems[:3])
    context = "\n".join(filter(None, (text, trouble)))
    if not context:
        return
    name = payload.get("hook_event_name")
    answer: dict[str, object] = {"systemMessage": trouble} if trouble else {}
    if event != "stop":
        answer["hookSpecificOutput"] = {"hookEventName": name, "additionalContext": context}
    elif text:
        answer |= {"decision": "block", "reason": text}
    output = json.dumps(answer) if name else context
    # Past sys.stdout, whose last flush would turn a closed pipe into an exit code.
    try:  # noqa: SIM105 - contextlib is slow to import
        os.write(1, output.encode(errors="replace") + b"\n")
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
