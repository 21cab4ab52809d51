"""Make the source archive, and put it in the place of the sources to prove that it builds."""

import subprocess

from vbuild.common.protocol.arguments import RunLimits
from vbuild.container.compile import environment, repositories
from vbuild.container.compile.compilers import program
from vbuild.container.compile.fresh_build import FreshBuild
from vbuild.container.paths import OUT, SOURCE
from vbuild.container.reporting import StepError


def make_sdist(limits: RunLimits) -> None:
    build = FreshBuild.in_empty_folder()
    build.run_before_build()
    backend, _ = build.prepare_backend(limits)
    if build.settings.backend.startswith("mesonpy"):
        repositories.commit_sources(build.workspace.top)
    backend.install_requirements("sdist")
    OUT.mkdir(parents=True, exist_ok=True)
    backend.build_sdist(OUT)


def replace_sources(build: FreshBuild, name: str) -> None:
    """Leave the build only what pip would have: the archive's files, and no git or version.

    Call this after "before_build". What that has exported or installed elsewhere stays, as the
    system's packages do. The files take the package's own path, so the caches still serve.
    """
    workspace = build.workspace
    folder = workspace.tree / build.settings.package_dir
    command = [program("unpack_sdist"), str(SOURCE / name), str(workspace.top), str(folder)]
    env: dict[str, str] = {}
    if build.session:
        # The session must see each change that later commands depend on.
        command, env = build.session.wrap("the archive", command, env, is_recorded=False)
    done = subprocess.run(command, env=env, cwd="/", stderr=subprocess.PIPE, text=True)
    if done.returncode:
        raise StepError(f"pip could not unpack it: {done.stderr.strip()}")
    repositories.withdraw()
    environment.withdraw_version(build.env, name.removesuffix(".tar.gz").rpartition("-")[2])
