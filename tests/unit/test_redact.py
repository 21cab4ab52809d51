import io
import subprocess
import sys
from dataclasses import fields

import pytest

from vbuild.common.protocol import events, redact
from vbuild.common.protocol.redact import Redactor, mounted_secrets
from vbuild.core.engine.events import EventReader, Step
from vbuild.core.jobs.access import Access
from vbuild.core.jobs.options import Options

TOKEN = "".join(f"{n:04x}" for n in range(100))


@pytest.mark.parametrize("before", [0, 2**16 - 399, 2**16 - 200, 2**16 - 1, 2**17 - 600])
def test_a_secret_is_blanked_wherever_a_long_line_is_cut(before):
    line = f"{'.' * before}{TOKEN}{'.' * 2**16}".encode()
    wanted, blank = line.replace(TOKEN.encode(), b"***"), Redactor([TOKEN, TOKEN[:20]])
    assert b"".join(blank.lines(io.BytesIO(line))) == wanted

    class Listener(list):
        def on_line(self, step, text, is_stderr):
            self.append(blank(text))

    reader, step = EventReader(heard := Listener(), blank), Step("build", "RUN")
    for at in range(0, len(line), 2**15):
        reader._add(step, 1, line[at : at + 2**15])
    reader._flush(step)
    assert "".join(heard).encode() == wanted


def test_an_event_is_blanked_before_it_is_shortened():
    assert TOKEN[:9].encode() not in events.encode(
        events.StepFailed("." * 9900 + TOKEN), Redactor([TOKEN])
    )


def test_of_mounted_files_only_the_secret_parts_are_blanked(tmp_path):
    files = {
        "key": b"line one\nline two \xff\n",
        "netrc": b"machine example.com login someone password hunter22",
        "ca-bundle": b"a certificate",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    blanked = mounted_secrets(tmp_path).blank(b" ".join(files.values()))
    assert blanked == b"***\n***\n machine example.com login someone password *** a certificate"


def test_a_proxys_password_is_blanked_too(tmp_path, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://me:hunter22@proxy")
    assert mounted_secrets(tmp_path)("http://me:hunter22@proxy") == "http://me:***@proxy"


def test_the_program_ends_at_the_mark_with_the_commands_status():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-IS", redact.__file__, "::end::"], **pipes) as child:
        child.stdin.write(b"one\nno line end::end::7\n")
        child.stdin.flush()
        assert child.wait(10) == 7 and child.stdout.read() == b"one\nno line end"


def test_a_netrc_secret_adds_to_the_logins_of_urls(tmp_path):
    (tmp_path / "netrc").write_text("machine b.com login you password other-one")
    options = {field.name: () for field in fields(Options)}
    options |= {
        "index_url": "https://me:hunter22@a.com",
        "secret": [f"id=netrc,src={tmp_path}/netrc"],
    }
    netrc = Access(Options(**options)).secrets["netrc"]
    assert "machine a.com" in netrc and "hunter22" in netrc and "machine b.com" in netrc


def test_a_password_of_under_six_characters_is_not_masked():
    assert Redactor(["abc12", "abc123"])("abc12 abc123") == "abc12 ***"


@pytest.mark.parametrize(
    "text",
    [
        "USER=ci\nTOKEN=hunter22\n",
        "export TOKEN='hunter22'  # the registry's\r\n",
        'TOKEN="hunter22"',
        "TOKEN=hunter22 # the registry's",
        "export USER=ci TOKEN=hunter22; OTHER=1",
        "[default]\r\nsecret_key = hunter22\r\n",
        "token: hunter22\n",
        '{"auths": {"example.com": {"user": "ci", "token": "hunter22"}}}',
    ],
)
def test_the_values_of_a_secret_with_names_are_masked(text):
    assert Redactor([text])("Bearer hunter22 for ci") == "Bearer *** for ci"


def test_a_token_in_a_urls_path_or_query_is_masked(tmp_path):
    urls = "https://a.com/0123456789abcdef/simple/ https://b.com/simple?key=hunter22"
    (tmp_path / "vbuild-urls").write_text(f"export VBUILD_EXTRA_INDEX_URL='{urls}'\n")
    assert mounted_secrets(tmp_path)(urls) == "https://a.com/***/simple/ https://b.com/simple?***"
