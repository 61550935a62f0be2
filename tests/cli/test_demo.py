import shlex

from tests.support import cli, git, run


def test_the_demo_delivers_everything_and_its_commands_work(tmp_path):
    shown = cli("demo", "--dir", tmp_path / "a demo", "--messages", "1").stdout

    files = git(tmp_path / "a demo" / "remote.git", "ls-tree", "--name-only", "main:mail")
    assert len(files.split()) == 8 + 5 + 5
    assert shown.count(' took "Mend') == 5
    commands = shown.partition("Carry on by hand:")[2].strip().splitlines()
    _, read, found, team = (run(*shlex.split(command)).stdout for command in commands)
    assert "Are you there?" in read
    assert "the parser" in found
    assert team.startswith("free: 0 tasks")


def test_the_demo_leaves_a_folder_in_use_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")

    assert "not an empty folder" in cli("demo", "--dir", tmp_path, expect=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
