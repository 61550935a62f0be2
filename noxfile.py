"""Checks and benchmarks. Plain `nox` runs those that need only Python and git."""

import os
import shutil
import subprocess
import tempfile
from itertools import product
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests", "stress"]

PROJECT = nox.project.load_toml("pyproject.toml")
SGIT = ("sgit-ai==0.26.0", "sgraph-ai-app-send==0.34.0")
AGENTS = (
    "@anthropic-ai/claude-code@2.1.358",
    "@openai/codex@0.177.4",
    "@google/gemini-cli@0.72.0",
)
# The same wherever it runs, with every fault.
SEEDED_RUN = ("--seed=1", "--operations=300")
SIMULATED_RUN = ("--seed=1-10", "--operations=300")


def install(session: nox.Session, *groups: str) -> None:
    session.install(".[all]", *nox.project.dependency_groups(PROJECT, *groups))


def pytest_offline(session: nox.Session, *args: str, env: dict[str, str] | None = None) -> None:
    """For programs that default to outside hosts: a network of their own, with only loopback."""
    loopback = ("sh", "-c", 'ip link set lo up && exec "$@"', "sh")
    isolated = ("unshare", "-n" if os.geteuid() == 0 else "-rn", *loopback)
    pytest = str(Path(session.bin, "pytest"))
    session.run(*isolated, pytest, *args, *session.posargs, env=env, external=True)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on everything, mypy on the source, and the layers."""
    install(session, "lint", "stress")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    """pytest, on the installed package."""
    install(session, "test", "stress")
    session.run("pytest", *(session.posargs or ("-n", "auto", "--dist", "worksteal")))


@nox.session
def stress(session: nox.Session) -> None:
    """The stress suite: a seeded run, or whatever follows `--`."""
    install(session, "stress")
    session.run("python", "-m", "stress", *(session.posargs or SEEDED_RUN))


@nox.session
def simulate(session: nox.Session) -> None:
    """The simulator: a few seeds, or whatever follows `--`."""
    install(session, "stress")
    session.run("python", "-m", "stress", "simulate", *(session.posargs or SIMULATED_RUN))


@nox.session
def plant(session: nox.Session) -> None:
    """Plant ten bugs in the engine, one at a time, for the simulator to catch."""
    install(session, "stress")
    session.run("python", "-m", "stress", "plant", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """The benchmarks. Name parts after `--` to run only those."""
    install(session, "stress")
    cache = session.cache_dir / "stores"
    session.run("python", "-m", "stress", "bench", f"--cache={cache}", *session.posargs)


@nox.session
def hosts(session: nox.Session) -> None:
    """Stress runs over SSH and against Gitea."""
    install(session, "test", "stress")
    session.run("pytest", "-m", "hosts", *session.posargs)


@nox.session
def browser(session: nox.Session) -> None:
    """The briefing page in headless Chromium and Firefox."""
    install(session, "test", "browser")
    pytest_offline(session, "-m", "browser", "tests/report")


@nox.session
def shell(session: nox.Session) -> None:
    """shellcheck on the generated scripts."""
    install(session, "test")
    session.run("pytest", "-m", "shell", "tests/install", *session.posargs)


@nox.session
def agents(session: nox.Session) -> None:
    """The real Claude Code, Codex and Gemini CLI, with a stand-in model. Needs npm and tmux."""
    install(session, "test")
    folder = session.cache_dir.absolute() / "agents"
    session.run("npm", "install", "--prefix", str(folder), *AGENTS, external=True, silent=True)
    path = os.pathsep.join([str(folder / "node_modules" / ".bin"), os.environ["PATH"]])
    pytest_offline(session, "-m", "agents", "tests/install", env={"PATH": path})


@nox.session
def interop(session: nox.Session) -> None:
    """Vaults and lanes against the real sgit and its server."""
    install(session, "test")
    peer = Path(session.bin).parent.absolute() / "peer"
    session.run("python", "-m", "venv", str(peer))
    session.run(str(peer / "bin" / "pip"), "install", "--quiet", *SGIT, external=True)
    pytest_offline(session, "-m", "interop", "tests/interop", env={"SGIT_VENV": str(peer)})


@nox.session
def package(session: nox.Session) -> None:
    """Install from the wheel, the sdist and a git URL, without and with extras, and use each."""
    session.install("build")
    checkout = Path.cwd()
    with tempfile.TemporaryDirectory() as scratch, session.chdir(scratch):
        session.run("python", "-m", "build", "--outdir", "dist", str(checkout), silent=True)
        sources = [path.as_uri() for path in Path(scratch).glob("dist/*")]
        assert len(sources) == 2
        # Extras come last, so that nothing is there that a plain install would lack.
        for extras, source in product(("", "[all]"), (*sources, f"git+{checkout.as_uri()}")):
            session.run("pip", "uninstall", "--yes", "--quiet", "pibmo-relay", silent=True)
            session.install(f"pibmo-relay{extras} @ {source}")
            session.run("pibmo-relay", "demo", "--dir", "demo", "--messages", "1", "--quiet")
            lead = ("pibmo-relay", "--store", "demo/lead", "--role", "lead")
            session.run(*lead, "report", "--out", "demo/report.html", "--quiet")
            serve = [Path(session.bin, lead[0]), *lead[1:], "mcp"]
            served = subprocess.run(serve, input="", capture_output=True, text=True)
            if served.returncode != (not extras) or ("extra" in served.stderr) == bool(extras):
                session.error(f"`mcp` exited {served.returncode}: {served.stderr}")
            shutil.rmtree("demo")
