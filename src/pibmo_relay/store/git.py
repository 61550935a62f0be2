"""Starting the git program so that it never prompts, runs hooks or strays to another repository."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from pibmo_relay.model.errors import RelayError

# `git rev-parse --local-env-vars`, less the GIT_CONFIG_* variables, which carry logins in CI.
_REPOSITORY_VARIABLES = frozenset(
    f"GIT_{name}"
    for name in (
        *("ALTERNATE_OBJECT_DIRECTORIES", "COMMON_DIR", "CONFIG", "DIR", "GRAFT_FILE"),
        *("IMPLICIT_WORK_TREE", "INDEX_FILE", "INTERNAL_SUPER_PREFIX", "NAMESPACE"),
        *("NO_REPLACE_OBJECTS", "OBJECT_DIRECTORY", "PREFIX", "QUARANTINE_PATH"),
        *("REPLACE_REF_BASE", "SHALLOW_FILE", "WORK_TREE"),
    )
)

GIT = (
    "git",
    *("-c", "core.hooksPath=/dev/null"),
    *("-c", "core.fsmonitor=false"),
    *("-c", "core.fsync=committed,reference"),
)

NO_GIT = "The git program was not found on PATH. Install git 2.36 or later."


def git_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's environment, made safe for git, plus `extra`. A user's GIT_ASKPASS stays."""
    kept = {key: value for key, value in os.environ.items() if key not in _REPOSITORY_VARIABLES}
    return {
        "GIT_ASKPASS": "",
        **kept,
        "GCM_INTERACTIVE": "never",
        "GIT_TERMINAL_PROMPT": "0",
        "LC_ALL": "C",
        "SSH_ASKPASS": "false",
        "SSH_ASKPASS_REQUIRE": "force",
        **(extra or {}),
    }


def run_git(
    folder: Path,
    *args: str,
    check: bool = True,
    timeout: float = 120,
    environment: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a git command that stays on this machine. With `check`, a failure raises RelayError."""
    try:
        result = subprocess.run(
            [*GIT, "-C", folder, *args],
            env=git_environment(environment),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=timeout,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise RelayError("no_git", NO_GIT) from None
    except subprocess.TimeoutExpired:
        raise RelayError("git", f"`git {args[0]}` did not finish in {timeout:g} s.") from None
    if check and result.returncode:
        raise RelayError("git", f"`git {args[0]}` failed: {' '.join(result.stderr.split())[:500]}")
    return result
