"""docs/tutorial.md, followed from its first line to its last."""

import json
import os
import re
import subprocess

import pytest

from tests.support.projects import REPOSITORY, RUN

# With a name of its own, the package finds no cache of an earlier run.
TEXT = (REPOSITORY / "docs/tutorial.md").read_text().replace("addone", RUN)
BLOCK = re.compile(r"(?:(In )?`([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", re.S)
MEASURED = re.compile(r"\b(\d+m)?\d+(\.\d)?s\b|\b[\d.]+ [KM]iB")


def plain(text):
    """Without the times and the sizes, and the spaces that line them up."""
    return "".join(" ".join(MEASURED.sub("N", line).split()) + "\n" for line in text.splitlines())


def as_pattern(shown):
    escaped = re.escape(plain(shown))
    return escaped.replace(r"\ \.\.\.", " .*").replace(re.escape("...\n"), "(?:.*\n)*")


@pytest.mark.slow
def test_each_command_of_the_tutorial_prints_what_it_shows(tmp_path):
    folder, ran = tmp_path, []
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    for is_part, name, language, body in BLOCK.findall(TEXT):
        if is_part:
            whole = json.loads((folder / name).read_text())
            (folder / name).write_text(json.dumps(whole | json.loads(f"{{{body}}}")))
        elif language != "console":
            (folder / name).write_text(body)
        for part in re.split(r"(?m)^\$ ", body)[1:] if language == "console" else ():
            command, _, shown = part.partition("\n")
            script = f"exec 2>&1; {command}"
            done = subprocess.run(["bash", "-c", script], cwd=folder, env=env, capture_output=True)
            print(said := done.stdout.decode())
            assert re.fullmatch(as_pattern(shown), plain(said)), command
            ran.append(done.returncode)
            folder = tmp_path / RUN
    assert [status for status in ran if status] == [1, 3] and len(ran) > 12
