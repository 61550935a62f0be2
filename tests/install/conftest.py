import pytest

from tests.install.project import Project


@pytest.fixture
def app(tmp_path):
    """A product repo with nothing installed."""
    return Project(tmp_path / "app")


@pytest.fixture
def installed(app):
    """The same, set up for Claude Code and committed, with this checkout as lead."""
    app.set_up()
    app.commit()
    return app
