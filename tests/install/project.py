"""A product repo to install into, and running its hooks as a host would."""

import json

from pibmo_relay.app.install import InstallOptions, choose_repo, parse_hosts, set_up
from tests.support import Member, block_on, git, install, run

HOOK_FILES = {
    "claude": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}


class Project:
    """A git repo with one commit, which holds `files`."""

    def __init__(self, root, files=None):
        self.root = root
        self.store = root.with_name(f"{root.name}-mail")
        root.mkdir(parents=True)
        git(root, "init", "--initial-branch=main")
        self.write({"README": "The product.\n", **(files or {})})
        self.commit()

    def __truediv__(self, name):
        return self.root / name

    def write(self, files):
        for name, content in files.items():
            (self / name).parent.mkdir(parents=True, exist_ok=True)
            (self / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def commit(self):
        git(self.root, "add", "--all")
        git(self.root, "commit", "--allow-empty", "-m", "Work")

    def worktree(self, name):
        git(self.root, "worktree", "add", self.root.with_name(name))
        return self.root.with_name(name)

    def install(self, *args, **options):
        return install(*args, cwd=self.root, **options)

    def set_up(self, agents="claude", **options):
        """As `install --members lead=.,analyst --agents AGENTS`, without a process."""
        wanted = InstallOptions(
            store=self.store,
            repo=choose_repo(str(self.root)),
            members={"lead": self.root, "analyst": None},
            agents=parse_hosts(agents),
            **options,
        )
        block_on(set_up, wanted, lambda _: None)

    def member(self, role):
        return Member(self.store, role)

    def mail(self, *args, **options):
        return run(self / "tools/mail.sh", *args, **{"cwd": self.root, **options})

    def json(self, name):
        return json.loads((self / name).read_bytes())

    def files(self):
        """The bytes of every file outside .git, tracked or not."""
        found = (path.relative_to(self.root) for path in self.root.rglob("*") if path.is_file())
        return {str(name): (self / name).read_bytes() for name in found if name.parts[0] != ".git"}


def commands(root, host, event):
    groups = json.loads((root / HOOK_FILES[host]).read_bytes())["hooks"][event]
    return [hook["command"] for group in groups for hook in group["hooks"]]


def fire(root, host, event, *, cwd=None, env=None, **fields):
    """Run the one command that `host` has for `event`, and return its answer, if any."""
    (command,) = commands(root, host, event)
    cwd = cwd or root
    payload = {"session_id": str(root), "cwd": str(cwd), "hook_event_name": event, **fields}
    env = {"CLAUDE_PROJECT_DIR": root if host == "claude" else "", **(env or {})}
    ran = run("sh", "-c", command, cwd=cwd, env=env, input=json.dumps(payload))
    return ran.json if ran.stdout else None


def context(answer):
    return answer["hookSpecificOutput"]["additionalContext"]
