import base64
import gzip
import json
import os
import shutil
import subprocess
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain

import pytest

from tests.support import projects, pypi
from tests.support.running import build, docker, member, vbuild


def contents(path):
    data = path.read_bytes()
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def test_a_password_and_a_secret_reach_the_build_and_nothing_else(tmp_path, own_state):
    password, token, in_path = (f"marker{os.urandom(8).hex()}" for _ in range(3))
    private = projects.setuptools(tmp_path / "private").configure(wheel={"label": False})
    (tmp_path / "index").mkdir()
    shutil.copy(build(private).wheel, tmp_path / "index")
    project = projects.setuptools(tmp_path / "project")
    careless = (
        "import os; print(open('/run/secrets/token').read(), open(os.environ['NETRC']).read())\n"
    )
    project.write({"setup.py": careless + projects.SETUP_PY})
    project.configure(build_requires=[private.name], before_build="cat /run/secrets/token")
    project.configure(image={"requires": [private.name]})
    vbuild(project, "render")
    with pypi.serve(tmp_path / "index", f"user:{password}") as host:
        flags = [f"--extra-index-url=http://user:{password}@{host}", "--secret=id=token,env=TOKEN"]
        flags += [f"--extra-index-url=http://user:{password}@{host}/{in_path}/simple"]
        flags += [f"--tag={project.name}", f"--cache-to=type=local,dest={tmp_path / 'cache'}"]
        env = {"TOKEN": token, "FTP_PROXY": f"http://user:{password}@127.0.0.1:9"}
        done = build(project, *flags, env=env)
        build(project, *flags, "--provenance=mode=max", env={"TOKEN": token})
        shown = vbuild(project, "build", "--dry-run", *flags, env=env).out
    assert f"+ {private.name}==1.0" in done.err and "*** machine 127.0.0.1" in done.err
    docker("save", "-o", tmp_path / "image.tar", project.name)
    docker("rmi", project.name)
    with tarfile.open(tmp_path / "image.tar") as archive:
        archive.extractall(tmp_path / "image", filter="data")
    folders = (project.root, own_state, tmp_path / "cache", tmp_path / "image")
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    # The exported cache has every layer of the build, and they are being read.
    assert any(b"opt/vbuild/layer-id" in contents(p) for p in files if p.stat().st_size < 2**25)
    for data in chain(map(str.encode, (done.out, done.err, shown)), map(contents, files)):
        assert not any(secret.encode() in data for secret in (password, token, in_path))
    assert any(
        b"build-arg:VBUILD_EXTRA_INDEX_URL" in contents(p)
        for p in files
        if p.stat().st_size < 2**20
    )


def test_each_index_on_one_host_gets_its_own_login_and_no_other(tmp_path):
    seen = set()

    class Index(BaseHTTPRequestHandler):
        def do_GET(self):
            login = base64.b64decode(self.headers.get("Authorization", " ").split(" ")[1]).decode()
            seen.add((self.path.split("/")[1], login))
            self.send_error(404 if login else 401)

        def log_message(self, *_):
            pass

    project = projects.setuptools(tmp_path)
    project.configure(before_build="pip download -q --no-deps -d /tmp iniconfig; exit 3")
    with ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        logins = {"a": "alice:token-of-a@", "b": "bob:token-of-b@"}
        url = f"--extra-index-url=http://{{}}127.0.0.1:{server.server_port}/{{}}/simple".format
        done = build(project, *(url(login, name) for name, login in logins.items()), code=1)
        server.shutdown()
    assert "with status 3" in done.err and "token-of" not in done.err
    assert {pair for pair in seen if pair[1]} == {
        ("a", "alice:token-of-a"),
        ("b", "bob:token-of-b"),
    }


@pytest.mark.slow
def test_torch_and_its_companions_come_from_its_index_through_a_proxy(tmp_path):
    (index := tmp_path / "index").mkdir()
    pypi.write_wheel(index, "torch", "2.9.0", {"torch/version.py": "cuda = None\n"})
    pypi.write_wheel(index, "torchvision", "0.0.1+own", {"torchvision/__init__.py": ""})
    project = projects.setuptools(tmp_path / "project").configure(
        torch="2.9.0", torch_index_url="http://index.invalid", build_requires=["torchvision"]
    )
    with pypi.serve(index) as host:
        done = build(project, env={"http_proxy": f"http://{host}", "no_proxy": "127.0.0.1"})
    assert "+ torch==2.9.0" in done.err and "+ torchvision==0.0.1+own" in done.err


COUNT_KEYS = """\
import os, socket
agent = socket.socket(socket.AF_UNIX)
agent.connect(os.environ["SSH_AUTH_SOCK"])
agent.sendall(bytes([0, 0, 0, 1, 11]))
print("KEYS =", agent.recv(9, socket.MSG_WAITALL)[8])
"""


@pytest.mark.slow
def test_an_ssh_key_reaches_the_build_as_an_agent(tmp_path):
    subprocess.run(["openssl", "genrsa", "-out", tmp_path / "key"], check=True)
    project = projects.setuptools(tmp_path / "project").write({"count.py": COUNT_KEYS})
    project.configure(before_build="python count.py > mod/keys.py")
    wheel = build(project, f"--ssh=default={tmp_path / 'key'}").wheel
    assert member(wheel, "keys.py") == "KEYS = 1\n"


def test_a_long_secret_that_every_script_prints_is_in_no_output_and_no_history(tmp_path, own_state):
    token, show = os.urandom(200).hex(), '. /run/secrets/token; echo "$0 prints $KEY"'
    project = projects.setuptools(tmp_path)
    backend = f"import os; os.system({show.replace('$0', 'setup.py')!r})\n"
    project.write({"setup.py": backend + projects.SETUP_PY})
    # Two scripts leave a server running, which keeps their output open.
    project.configure(
        setup={"run": f"sleep 600 & {show.replace('$0', 'setup')} >&2 # {project.name}"},
        before_build=f"set -x; {show.replace('$0', 'before_build')}",
        test={"command": f"sleep 600 & {show.replace('$0', 'test')}; exit 3"},
    )
    began = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime())
    done = build(project, "--secret=id=token,env=TOKEN", env={"TOKEN": f"KEY={token}"}, code=1)
    listed = docker("buildx", "history", "ls", "--format=json").stdout.splitlines()
    # Another test's build may be among them, and the log of one that runs has no end.
    ours = [
        record["ref"].rpartition("/")[2]
        for record in map(json.loads, listed)
        if record["created_at"] >= began and record["status"] != "Running"
    ]
    logs = [
        docker("buildx", "history", "logs", "--progress=plain", ref, check=False) for ref in ours
    ]
    history = "".join(log.stdout + log.stderr for log in logs)
    for script in ("setup", "before_build", "setup.py", "test"):
        assert f"{script} prints ***" in done.err and f"{script} prints ***" in history
    saved = [path.read_text() for path in own_state.glob("logs/*")]
    assert saved and not any(token[:30] in text for text in (done.out, done.err, history, *saved))
