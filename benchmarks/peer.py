"""cibuildwheel, stock and tuned, on the builder that vbuild uses."""

import os
import sys
from pathlib import Path

from benchmarks.common import run
from benchmarks.projects import GPU_ARCHS
from tests.support.running import BUILDER, image
from vbuild.common.protocol import gpu
from vbuild.core.manifest import catalog

VERSION = "4.4.0"
_IMAGE = "vbuild-benchmark-peer"
_CCACHE = catalog.TOOLS["ccache"]
_CCACHE_URL = (
    f"https://github.com/ccache/ccache/releases/download/v{_CCACHE}/"
    f"ccache-{_CCACHE}-linux-x86_64-musl-static.tar.gz"
)
# What pypa's images bring, and ccache. With them in the image, no timed run has to fetch them.
_DOCKERFILE = """\
FROM {builder}
RUN --mount=type=secret,id=ca set -e; \\
    [ ! -f /run/secrets/ca ] || export PIP_CERT=/run/secrets/ca; \\
    for own in /opt/python/cp31[123]-cp31?; do $own/bin/python -m pip install build; done; \\
    /opt/python/cp312-cp312/bin/python -m venv /opt/tools; \\
    /opt/tools/bin/pip install auditwheel patchelf cmake uv; \\
    for tool in auditwheel patchelf cmake uv; do ln -sf /opt/tools/bin/$tool /usr/bin/; done; \\
    mkdir -p /opt/vbuild/ccache; \\
    curl -fsSL {ccache} | tar -xz --strip-components=1 -C /opt/vbuild/ccache; \\
    ln -s /opt/vbuild/ccache/ccache /usr/local/bin/
"""


class Peer:
    def __init__(self, folder: Path, jobs: int) -> None:
        self._folder = folder
        run(sys.executable, "-m", "venv", folder / "venv")
        run(folder / "venv/bin/pip", "install", f"cibuildwheel=={VERSION}")
        ccache = os.environ.get("VBUILD_CCACHE_URL", _CCACHE_URL).partition("#")[0]
        (folder / "image").mkdir()
        (folder / "image/Dockerfile").write_text(
            _DOCKERFILE.format(builder=image(BUILDER), ccache=ccache)
        )
        bundle = os.environ.get("VBUILD_CA_BUNDLE")
        secret = [f"--secret=id=ca,src={bundle}"] if bundle else []
        run(
            "docker",
            "buildx",
            "build",
            "--network=host",
            "--load",
            "-t",
            _IMAGE,
            *secret,
            folder / "image",
        )
        archs = gpu.for_cmake(map(gpu.GpuArch.parse, GPU_ARCHS))
        self.variables = f"CUDAARCHS='{archs}' CMAKE_BUILD_PARALLEL_LEVEL={jobs}"
        self.docker = "--network=host"
        if bundle:
            self.variables += " PIP_CERT=/ca.pem SSL_CERT_FILE=/ca.pem"
            self.docker += f" --volume={bundle}:/ca.pem:ro"

    def build(
        self, project: Path, *pythons: str, tuned: bool = False, torch: str = "", check: str = ""
    ) -> None:
        """For an extension of that version of `torch`, the Python in `check` runs as the test."""
        variables, docker = self.variables, self.docker
        env = {}
        if tuned:
            docker += f" --volume={self._folder}/ccache:/ccache --volume={self._folder}/uv:/uv"
            variables += " CCACHE_DIR=/ccache UV_CACHE_DIR=/uv UV_LINK_MODE=copy"
            variables += " CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache"
            env = {"CIBW_BUILD_FRONTEND": "build[uv]", "CIBW_CONFIG_SETTINGS": "build-dir=/build"}
        if torch:
            # As torch's extensions do: its libraries stay outside the wheel.
            repair = (
                "auditwheel repair --exclude 'libtorch*' --exclude 'libc10*' -w {dest_dir} {wheel}"
            )
            # torch finds ccache itself. An isolated build has torch's headers in a new folder each
            # time, and would miss.
            env.update(
                CIBW_BEFORE_BUILD=f"uv pip install --system setuptools ninja torch=={torch}",
                CIBW_BUILD_FRONTEND="build[uv]; args: --no-isolation",
                CIBW_REPAIR_WHEEL_COMMAND=repair,
                CIBW_TEST_COMMAND=f'python -c "{check}"',
            )
        env.update(
            CIBW_BUILD=" ".join(f"cp{p.replace('.', '')}-manylinux_x86_64" for p in pythons),
            CIBW_MANYLINUX_X86_64_IMAGE=_IMAGE,
            CIBW_DEPENDENCY_VERSIONS="latest",
            CIBW_CONTAINER_ENGINE=f"docker; create_args: {docker}; disable_host_mount: true",
            CIBW_ENVIRONMENT=variables,
        )
        command = [self._folder / "venv/bin/cibuildwheel", "--output-dir", self._folder / "wheels"]
        run(*command, cwd=project, env=env)

    def close(self) -> None:
        run("docker", "rmi", _IMAGE)


class KeptContainer:
    """A harder peer, which keeps its container and its build folder. It uses `Peer`'s image."""

    def __init__(self, peer: Peer, project: Path, *requirements: str) -> None:
        self._project, self._copy = project, project.with_suffix(".kept")
        self._copy.mkdir()
        self.sync()
        flags = [*peer.docker.split(), f"--volume={self._copy}:/project", "--workdir=/project"]
        self._name = run("docker", "run", "-d", *flags, _IMAGE, "sleep", "infinity").strip()
        self._start = f"set -e; export {peer.variables} VIRTUAL_ENV=/venv PATH=/venv/bin:$PATH; "
        self.shell(
            "uv venv --python /opt/python/cp312-cp312/bin/python /venv; "
            f"uv pip install {' '.join(requirements)}; git config --global safe.directory '*'"
        )

    def shell(self, script: str) -> None:
        run("docker", "exec", self._name, "sh", "-c", self._start + script)

    def sync(self) -> None:
        """Bring an edit over. This is not timed: such a user edits the mounted folder itself."""
        paths = [path for path in self._project.iterdir() if path.name != "dist"]
        run("cp", "-au", *paths, self._copy)

    def build(self) -> None:
        self.shell(
            "rm -rf /raw /out; uv build --wheel --no-build-isolation -Cbuild-dir=/build -o /raw; "
            "auditwheel repair -w /out /raw/*.whl; uv pip install --reinstall /out/*.whl; "
            f"cd /; python -c 'import {self._project.name}._core'"
        )

    def close(self) -> None:
        self.shell("rm -rf /project/* /project/.[!.]*")
        run("docker", "rm", "-f", self._name)
