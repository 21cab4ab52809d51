"""BuildKit builds what `lint --fix` makes of awkward Dockerfiles."""

import os
import subprocess
import sys
import uuid

import pytest

# @ID is a cache id, and each @@ is where a lock belongs. Every fixture writes /out from /cache.
WORK = "echo kept > /cache/file && cp /cache/file /out"
FIXTURES = {
    "cargo": f"""\
FROM @BASE AS work
RUN --mount=type=cache,id=@ID-registry,target=/root/.cargo/registry@@ \\
    # a comment, and a blank line

    --mount=type=cache,id=@ID-git,target=/root/.cargo/git@@\\
    --mount=type=cache,id=@ID,\\
target=/cache@@ \\
    {WORK}
""",
    "heredocs": """\
FROM @BASE AS work
COPY <<'TEXT' /text
RUN --mount=type=cache,target=/data true
TEXT
RUN --mount=type=cache,id=@ID,target=/cache@@ <<-EOF
\tset -e
\ttest "$(cat /text)" = "RUN --mount=type=cache,target=/data true"
\techo kept > /cache/file && cp /cache/file /out
\tEOF
""",
    "quoted-csv": f"""\
FROM @BASE AS work
RUN --mount='type=cache,id=@ID-comma,"target=/a,b"'@@ \\
    --mount="type=cache,id=@ID,target=/cache"@@ \\
    --mount=type=cache,id=@ID-space,target="/c d"@@ test -d /a,b -a -d "/c d" && {WORK}
""",
    "escape": f"""\
# escape=`
FROM @BASE AS work
RUN --mount=type=cache,id=@ID-other,target=/other@@`
    --mount=type=cache,id=@ID,target=/cache@@ `
    {WORK}
""",
    "crlf-and-bom": f"""\
\ufeffFROM @BASE AS work
RUN --mount=type=cache,id=@ID,target=/cache@@\\
    {WORK}
""".replace("\n", "\r\n"),
    "variables": f"""\
FROM @BASE AS work
ARG NAME=@ID FOLDER=/cache
RUN --mount=type=cache,id=${{NAME}}-other,target=${{OTHER:-/other}}@@ \\
    --mount=type=cache,id=$NAME,target=$FOLDER@@ test -d /other && {WORK}
""",
    "json-form": f"""\
FROM @BASE AS work
run --mount=TYPE=Cache,ID=@ID,dst=/cache@@ ["sh", "-c", "{WORK}"]
""",
}
EXPORT = "FROM scratch\nCOPY --from=work /out /out\n"


@pytest.mark.parametrize("name", FIXTURES)
def test_buildkit_builds_the_fixed_form(name, tmp_path):
    mirror = os.environ.get("VBUILD_MIRROR")
    base = f"{mirror}/busybox" if mirror else "busybox"
    text = (FIXTURES[name] + EXPORT).replace("@BASE", base).replace("@ID", f"t-{uuid.uuid4().hex}")
    # Mount ids are outside a layer's key, so without this an earlier run would be reused.
    text = text.replace("kept", word := uuid.uuid4().hex)
    dockerfile = tmp_path / "Dockerfile"
    dockerfile.write_bytes(text.replace("@@", "").encode())

    subprocess.run([sys.executable, "-m", "vbuild", "lint", "--fix", dockerfile], check=True)
    assert dockerfile.read_bytes() == text.replace("@@", ",sharing=locked").encode()

    output = f"--output=type=local,dest={tmp_path / 'result'}"
    subprocess.run(["docker", "buildx", "build", "--network=host", output, tmp_path], check=True)
    assert (tmp_path / "result/out").read_text() == f"{word}\n"
