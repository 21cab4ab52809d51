"""Python environments on this machine, for `vbuild install`."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support import pypi

PYTHON = "{}.{}".format(*sys.version_info)


class Venv:
    def __init__(self, root, *options):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", *options, root], check=True)
        self.root, self.python = root, root / "bin/python"
        self.site = root / f"lib/python{PYTHON}/site-packages"
        # pip removes site-packages itself, along with the only package in it.
        (self.site / "bystander.txt").touch()
        self.flag = f"--python={self.python}"

    def run(self, program, folder="/"):
        done = subprocess.run(
            [self.python, "-c", program], cwd=folder, capture_output=True, text=True
        )
        assert not done.returncode, done.stderr
        return done

    def value(self, expression="mod.value()", folder="/"):
        return self.run(f"import mod; print({expression})", folder).stdout.strip()

    def pip(self, *words):
        subprocess.run([sys.executable, "-Bm", "pip", "-q", self.flag, *words], check=True)

    def add(self, name, version, files, requires=()):
        wheel = pypi.write_wheel(self.root.with_name("wheels"), name, version, files, requires)
        self.pip("install", "--no-deps", "--no-compile", wheel)
        return self


def contents(root):
    """Every file, link and folder below `root`."""
    found = {}
    for folder, folders, names in os.walk(root):
        for path in (Path(folder, name) for name in (*folders, *names)):
            is_file = path.is_file() and not path.is_symlink()
            content = path.read_bytes() if is_file else path.is_symlink() and path.readlink()
            found[str(path.relative_to(root))] = content, path.lstat().st_mode
    return found


def with_gpus(folder, *rows):
    """Return the variables under which `nvidia-smi` lists these rows, or fails without any."""
    folder.mkdir(exist_ok=True)
    lines = [f"echo '{row}'" for row in rows] or ["echo 'No devices were found'; exit 6"]
    (folder / "nvidia-smi").write_text("\n".join(["#!/bin/sh", *lines, ""]))
    (folder / "nvidia-smi").chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def torch_files(version, cuda=None, header="1"):
    """The files of a stand-in torch."""
    return {
        "torch/__init__.py": "",
        "torch/version.py": f"__version__ = {version!r}\ncuda: str = {cuda!r}\nhip = None\n",
        "torch/include/of_torch.h": f"#define OF_TORCH {header}\n",
    }


def put_torch(venv, version, cuda, installer="pip"):
    info = f"torch-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n"
    files = {f"{info}/METADATA": metadata, f"{info}/INSTALLER": installer, f"{info}/RECORD": ""}
    for name, text in {**torch_files(version, cuda), **files}.items():
        (venv.site / name).parent.mkdir(parents=True, exist_ok=True)
        (venv.site / name).write_text(text)
