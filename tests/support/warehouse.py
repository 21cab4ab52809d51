"""A stand-in for PyPI on loopback, which refuses the uploads that PyPI refuses."""

import hashlib
import json
import threading
import zipfile
from contextlib import contextmanager
from datetime import datetime, timezone
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from packaging.utils import parse_wheel_filename

_JSON = "application/vnd.pypi.simple.v1+json"


class Warehouse:
    def __init__(self):
        self.url, self.files, self.times = "", {}, {}

    def upload(self, path):
        content = path.read_bytes()
        with zipfile.ZipFile(path) as wheel:
            (name,) = (name for name in wheel.namelist() if name.endswith(".dist-info/METADATA"))
            metadata = message_from_bytes(wheel.read(name))
        assert "+" not in metadata["Version"], "400: local versions are not allowed"
        assert len(content) <= 100 * 2**20, "400: file too large"
        requires = metadata.get_all("Requires-Dist", [])
        assert not any("@" in line for line in requires), "400: can't have a direct dependency"
        assert self.files.setdefault(path.name, content) == content, "400: file already exists"
        self.times.setdefault(path.name, datetime.now(timezone.utc))

    def page(self, project):
        files = [
            {
                "filename": name,
                "url": f"/files/{name}",
                "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
                "upload-time": f"{self.times[name]:%Y-%m-%dT%H:%M:%S.%fZ}",
            }
            for name, content in self.files.items()
            if parse_wheel_filename(name)[0] == project
        ]
        page = {"meta": {"api-version": "1.1"}, "name": project, "files": files}
        return json.dumps(page).encode() if files else None


@contextmanager
def serve():
    warehouse = Warehouse()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            kind, name = self.path.strip("/").split("/")
            content = warehouse.page(name) if kind == "simple" else warehouse.files.get(name)
            if not content:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Type", _JSON if kind == "simple" else "application/zip")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return self.command == "GET" and self.wfile.write(content)

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        warehouse.url = f"http://127.0.0.1:{server.server_port}/simple"
        try:
            yield warehouse
        finally:
            server.shutdown()
