import pytest
from click.testing import CliRunner

from vbuild.cli import cli


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files into an empty current folder."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def vbuild():
    return lambda *arguments: CliRunner().invoke(cli, arguments, catch_exceptions=False)
