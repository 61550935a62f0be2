"""One SSH connection for all of a clone's git calls, through OpenSSH's multiplexing.

The socket is named by everything that decides the login. OpenSSH's own `%C` knows only host,
port and user, so it would let one key use the connection that another had opened.
"""

import hashlib
import json
import os
import pwd
import re
import shlex
import shutil
import socket
import stat
import subprocess
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pibmo_relay.store.files import read_text, write_atomically

MAX_AGE = 600
"""Seconds after which a connection logs in again, so that a revoked key stops working."""
_IDLE = 120
_KEEP_ALIVE = 15
# macOS allows 103 bytes, and ssh first binds the name with 17 more.
_LONGEST_SOCKET = 86

_URL = re.compile(r"(?:ssh|git\+ssh|ssh\+git)://([^/]+)|([^/:\[]*\[[^/\]]+\]|[^/:]+):(?!:|//)")
_PLAIN_OPTIONS = re.compile(r"(\0-(?=\w)[46aACkKqTvxXY]*([BbceFIiJlmoPp](\0[^\0]*|[^\0]+))?)*")
_NOT_PLAIN = re.compile(r"[;&|<>()`#\n]|control(master|path|persist)", re.IGNORECASE)
# `ssh -G` prints the same for these as for no setting at all.
_OPTED_OUT = re.compile(r"(?im)^\s*control(master[\s=\"]+(no|false)|path[\s=\"]+none)\b")
_CONDITIONAL = re.compile(r"(?im)^\s*match\b.*\b(exec|localnetwork)\b")


@dataclass(frozen=True)
class SharedConnection:
    """A connection that the first git call with `environment` opens, and later ones use."""

    environment: dict[str, str]
    program: str
    socket: str

    def retire(self) -> None:
        """Make the next call connect afresh. Transfers that are under way go on. Never raises."""
        stop = [self.program, "-F", os.devnull, "-S", self.socket, "-O", "stop", "master"]
        if os.path.exists(self.socket):
            with suppress(OSError, subprocess.TimeoutExpired):
                _run(stop, timeout=0.5)
            with suppress(OSError):  # A master that is dead or frozen leaves its socket.
                os.unlink(self.socket)


@dataclass(frozen=True)
class _Settings:
    """What `ssh -G` prints, or "" if we may not share, and the files that decided it."""

    text: str
    sources: dict[str, str]
    constant: bool = True


def share_connection(
    url: str, ssh_command: str | None, variant: str | None, state_dir: Path
) -> SharedConnection | None:
    """The shared connection to `url` for the clone whose state is in `state_dir`.

    `ssh_command` and `variant` are its `core.sshCommand` and `ssh.variant`. Returns None if `url`
    is not SSH, the user's own settings win, or sharing cannot work here. Starts a process only
    when the SSH configuration has changed, or to retire a connection older than `MAX_AGE`.
    """
    destination = _destination(url)
    command = _plain_command(ssh_command, variant) if destination else None
    program = shutil.which(_expand(shlex.split(command)[0])) if command else None
    if not (command and program):
        return None
    question = _digest(program, _expand(command), *destination)
    settings = _settings(program, command, destination, state_dir / "ssh" / question)
    if not settings:
        return None
    keys = re.findall(r"(?m)^(?:identity|certificate)file (.+)", settings)
    name = _digest(
        *(str(state_dir), question, os.path.expandvars(settings)),
        *(os.environ.get(variable, "") for variable in ("SSH_AUTH_SOCK", "KRB5CCNAME")),
        *(_stamp(os.path.join(state_dir.parent.parent, _in_ssh_home(key))) for key in keys),
    )
    path = _socket_path(name, state_dir)
    if path is None:
        return None
    options = ["ControlMaster=auto", f"ControlPersist={_IDLE}", f"ControlPath={path}"]
    # A master passes on only what it was itself told to, and a push does not ask for this.
    options.append("SendEnv=GIT_PROTOCOL")
    # It outlives git, and would keep the ports that the user forwards in their own logins.
    options.append("ClearAllForwardings=yes")
    if "\nserveraliveinterval 0\n" in settings:
        options.append(f"ServerAliveInterval={_KEEP_ALIVE}")
    environment = {
        "GIT_SSH_COMMAND": " -o ".join([command, *options]),
        "GIT_SSH_VARIANT": "ssh",  # Or git may start ssh once more, to see what it is.
    }
    shared = SharedConnection(environment, program, path)
    with suppress(FileNotFoundError):
        if abs(time.time() - os.stat(path).st_mtime) > MAX_AGE:
            shared.retire()
    return shared


def _destination(url: str) -> list[str]:
    """The arguments by which git names the host to ssh. Empty if `url` is not SSH."""
    found = _URL.match(url)
    if not found or (authority := found[1] or found[2]).startswith("-"):
        return []
    with_port = re.fullmatch(r"([^:]+|.*\]):(\d+)\]?", authority)
    host = re.sub(r"[\[\]]", "", with_port[1] if with_port else authority)
    return ["-p", with_port[2], host] if with_port else [host]


def _plain_command(configured: str | None, variant: str | None) -> str | None:
    """The command that git would run, if it is `ssh` with options that leave sharing to us."""
    command = os.environ.get("GIT_SSH_COMMAND", configured)
    if command is None and "GIT_SSH" not in os.environ:
        command = "ssh"
    if os.environ.get("GIT_SSH_VARIANT", variant) not in (None, "auto", "ssh"):
        return None
    if not command or _NOT_PLAIN.search(command):
        return None
    try:
        program, *options = shlex.split(command)
    except ValueError:
        return None
    plain = _PLAIN_OPTIONS.fullmatch("\0".join(["", *options]))
    return command if plain and os.path.basename(program) == "ssh" else None


def _settings(program: str, command: str, destination: list[str], cache: Path) -> str:
    with suppress(ValueError, TypeError, AttributeError):
        known = _Settings(**json.loads(read_text(cache)))
        if all(_stamp(path) == stamp for path, stamp in known.sources.items()):
            return known.text
    try:
        found = _ask_ssh(program, command, destination, clone=cache.parents[3])
    except OSError, subprocess.SubprocessError:
        return ""  # git will run into the same, and report it in ssh's own words.
    if found.constant:
        with suppress(OSError):
            write_atomically(cache, json.dumps(asdict(found)).encode(), mode=0o600)
    return found.text


def _ask_ssh(program: str, command: str, destination: list[str], clone: Path) -> _Settings:
    # Another ssh may ignore -G, and log in.
    if not re.match(r"OpenSSH_\d", _run([program, "-V"]).stderr):
        return _Settings("", {program: _stamp(program)})
    answer = _run(["sh", "-c", f'{command} "$@"', "ssh", "-G", "-v", *destination], folder=clone)
    answer.check_returncode()
    read = re.findall(r"(?m)Reading configuration data (.+?)(?: \(parse only\))?$", answer.stderr)
    # Its log spells other bytes than ASCII in octal.
    names = (os.fsencode(name).decode("unicode_escape").encode("latin-1") for name in read)
    files = [os.path.join(clone, os.fsdecode(name)) for name in names]
    text = "\n".join(map(read_text, files))
    home = _in_ssh_home("~/.ssh")
    included = [
        os.path.dirname(os.path.join(home, _in_ssh_home(pattern.strip('"'))))
        for line in re.findall(r"(?im)^\s*include[\s=]+(.+)", text)
        for pattern in line.split()
    ]
    theirs = re.search(r"(?m)^control(path |master (?!false))", answer.stdout)
    return _Settings(
        "" if theirs or _OPTED_OUT.search(text) else answer.stdout,
        {path: _stamp(path) for path in (program, f"{home}/config", *files, *included)},
        constant=not _CONDITIONAL.search(text),
    )


def _socket_path(name: str, state_dir: Path) -> str | None:
    """A place for the socket that is short, private and able to hold one."""
    for parent in (os.getenv("XDG_RUNTIME_DIR"), os.getenv("TMPDIR"), "/tmp", state_dir):
        path = os.path.join(parent or "", f"pibmo-relay-{os.getuid()}", name)
        # Anything else would need quoting for the shell, and again for ssh.
        if len(path) <= _LONGEST_SOCKET and re.fullmatch(r"/[\w/.@+-]+", path, re.ASCII):
            with suppress(OSError):
                _prepare(os.path.dirname(path))
                return path
    return None


def _prepare(folder: str) -> None:
    """Raises OSError where ssh could not listen. It would then fail, not go on unshared."""
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(folder)
    trial = os.path.join(folder, os.urandom(8).hex())
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(trial)
    try:
        os.link(trial, f"{trial}.link")
        os.unlink(f"{trial}.link")
    finally:
        os.unlink(trial)


def _run(
    command: list[str], *, folder: Path | None = None, timeout: float = 2
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        timeout=timeout,
        start_new_session=True,
    )


def _expand(words: str) -> str:
    return os.path.expanduser(os.path.expandvars(words))


def _in_ssh_home(path: str) -> str:
    """To ssh, `~` is the home in the user database, whatever HOME says."""
    if path.startswith(("~/", "%d/")):
        with suppress(KeyError):
            return os.path.join(pwd.getpwuid(os.getuid()).pw_dir, path.partition("/")[2])
    return _expand(path)


def _stamp(path: str) -> str:
    try:
        found = os.stat(path)
    except OSError:
        return ""
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns}"


def _digest(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:20]
