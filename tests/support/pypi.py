"""Packages from the index that pip uses, and a small index of our own on loopback."""

import base64
import io
import re
import subprocess
import sys
import tarfile
import threading
import urllib.request
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urljoin, urlsplit

from packaging.utils import canonicalize_name, parse_wheel_filename


def links(name):
    """The URL of each file of a project."""
    page = f"https://pypi.org/simple/{name}/"
    with urllib.request.urlopen(page) as response:
        found = re.findall(r'href="([^"#]+)', response.read().decode())
    return [urljoin(page, link) for link in found]


def unpack_sdist(name, version, folder):
    """Not with pip, which would run the project's backend to read its metadata."""
    (link,) = (link for link in links(name) if link.endswith(f"-{version}.tar.gz"))
    with urllib.request.urlopen(link) as response:
        content = io.BytesIO(response.read())
    with tarfile.open(fileobj=content) as archive:
        archive.extractall(folder, filter="data")
    return next(folder.iterdir())


def download(requirement, python, folder, *options):
    command = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:", "-d", folder]
    subprocess.run([*command, f"--python-version={python}", *options, requirement], check=True)


def write_wheel(folder, name, version, files, requires=(), more="", tag="py3-none-any"):
    info = f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {line}\n" for line in requires)
        + more,
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    record = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(made := folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
        for path, text in {**files, f"{info}/RECORD": record}.items():
            member = zipfile.ZipInfo(path)
            member.external_attr = 0o600 << 16
            wheel.writestr(member, text)
    return made


class _Index(SimpleHTTPRequestHandler):
    login = None

    def send_head(self):
        # Asked as a proxy, it answers for any host.
        self.path = urlsplit(self.path).path
        if self.login and self.headers["Authorization"] != self.login:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="index"')
            return self.end_headers()
        return super().send_head()

    def log_message(self, *_):
        pass


@contextmanager
def serve(folder, login=None):
    """The wheels in a folder as an index. Gives its host and port."""
    for wheel in folder.glob("*.whl"):
        project = folder / canonicalize_name(parse_wheel_filename(wheel.name)[0])
        project.mkdir(exist_ok=True)
        wheel.rename(project / wheel.name)
    header = login and f"Basic {base64.b64encode(login.encode()).decode()}"
    handler = partial(type("Index", (_Index,), {"login": header}), directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def write_release(folder, version, labels=("cu129", "cu128.torch2.9", "cpu"), name="mod", text=""):
    for label in labels:
        whole = f"{version}{'.' if '+' in version else '+'}{label}" if label else version
        write_wheel(folder, name, whole, {"which.txt": text or whole})
    return folder


def write_sdist(folder, name, version, project):
    """Pack a project's files as an sdist, in the folder that an index has for it."""
    (place := folder / name).mkdir(parents=True, exist_ok=True)
    with tarfile.open(made := place / f"{name}-{version}.tar.gz", "w:gz") as archive:
        archive.add(project.root, f"{name}-{version}")
    return made
