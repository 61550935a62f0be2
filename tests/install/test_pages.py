"""The commands in the docs, taken from the pages and run as written."""

import re
from pathlib import Path

from tests.install.project import Project
from tests.support import Team, git, roster_of, run

DOCS = Path(__file__).parents[2] / "docs"
UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def blocks(page, language):
    return re.findall(f"(?ms)^```{language}\n(.*?)^```", (DOCS / page).read_text())


def test_getting_started_word_for_word(home):
    (home / ".gitconfig").write_text("[user]\nname = person\nemail = person@example.invalid\n")
    session = "".join(blocks("getting-started.md", "console"))
    steps = re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", session)
    assert len(steps) == session.count("$ ") > 20
    # As a reader does, put the ids and folders that turn up in place of the page's own.
    ours = {"/home/you": str(home.resolve())}
    cwd = home

    def personal(text):
        for theirs in sorted(ours, key=len, reverse=True):
            text = text.replace(theirs, ours[theirs])
        return text

    for command, shown in steps:
        script = f"{{ {personal(command)}; }} 2>&1 && pwd >&2"
        ran = run("bash", "-c", script, cwd=cwd, expect=124 if "No reply" in shown else 0)
        cwd = ran.stderr.strip() or cwd
        new = [one for one in re.findall(UUID, shown) if one not in ours]
        pattern = re.escape(personal(shown)).replace(re.escape("..."), ".*")
        for one in new:
            pattern = pattern.replace(re.escape(one), f"({UUID})")
        match = re.fullmatch(pattern, ran.stdout, re.DOTALL)
        assert match, f"$ {command}\n{ran.stdout}"
        for theirs, real in zip(new, match.groups(), strict=True):
            ours |= {theirs: real, theirs[:8]: real[:8]}


def test_the_wait_loop_starts_an_agent_when_there_is_mail(installed):
    installed.member("analyst").send("lead")
    agent = "gemini() { ./tools/mail.sh read; return 1; }\n"
    run("sh", "-c", agent + blocks("agents.md", "sh")[0], cwd=installed.root)
    assert installed.member("lead").inbox(unread=True) == []


def test_the_cron_line_delivers_silently_from_an_empty_environment(home, team):
    app = Project(home / "code" / "app")
    app.set_up("none", remote_url=str(team.remote))
    queued = app.member("lead").send(queue=True)
    (line,) = blocks("automation.md", "crontab")

    ran = run("env", "-i", f"HOME={home}", "PATH=/usr/bin:/bin", "sh", "-c", line.split(None, 5)[5])

    assert (ran.stdout, ran.stderr, team.mail()) == ("", "", [queued.id])


def test_the_workflows_flush_lands_parked_mail_from_a_shallow_checkout(team, tmp_path):
    (workflow,) = blocks("automation.md", "yaml")
    sent = team.lead.send(queue=True)
    git(tmp_path, "clone", team.remote, "plain")
    (path := tmp_path / "plain/.github/workflows/flush.yml").parent.mkdir(parents=True)
    path.write_text(workflow)
    for args in (("add", "."), ("commit", "-m", "Flush on a schedule"), ("push",)):
        git(tmp_path / "plain", *args)
    # What a member leaves behind when it loses a race and never comes back.
    team.lead.git("rm", "--quiet", "--cached", "team.json", ".relay-version")
    parked = team.lead.git("commit-tree", "-m", "Parked", team.lead.git("write-tree"))
    team.lead.git("push", "origin", f"{parked}:refs/relay/parked/main/{parked}")
    # As actions/checkout does, on a runner whose git has the next major version's defaults.
    env = dict(re.findall(r"(GIT_\w+): (\w+)", workflow))
    defaults = ("-c", "init.defaultRefFormat=reftable", "-c", "init.defaultObjectFormat=sha256")
    git(tmp_path, *defaults, "init", "job", env=env)
    git(tmp_path / "job", "remote", "add", "origin", team.remote.as_uri())
    git(tmp_path / "job", "fetch", "--depth=1", "origin", "+main:refs/remotes/origin/main")
    git(tmp_path / "job", "checkout", "-B", "main", "refs/remotes/origin/main")

    run("bash", "-ec", re.findall("run: (.*)", workflow)[-1], cwd=tmp_path / "job")

    assert team.mail() == [sent.id]
    assert ".github/workflows/flush.yml" in team.files()


def test_a_job_that_runs_twice_sends_once(tmp_path):
    team = Team(tmp_path, roster_of("lead", "ci"))
    lead = team.lead
    for attempt in ("first", "second"):
        env = {"RUNNER_TEMP": tmp_path / attempt, "MAIL_URL": team.remote, "GITHUB_RUN_ID": 7}
        run("bash", "-ec", blocks("automation.md", "sh")[-1], env=env)
    assert len(lead.inbox()) == 1
