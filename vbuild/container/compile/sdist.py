"""Make the source archive, and put it in the place of the sources to prove that it builds."""

import subprocess

from vbuild.common.protocol.arguments import RunLimits
from vbuild.container.compile import environment, repositories
from vbuild.container.compile.compilers import program
from vbuild.container.compile.fresh_build import FreshBuild
from vbuild.container.paths import HOME, OUT, PYTHON, SOURCE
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
    _change(build, command, "pip could not unpack it")
    repositories.withdraw()
    environment.withdraw_version(build.env, name.removesuffix(".tar.gz").rpartition("-")[2])


def remove_undeclared(build: FreshBuild, asked_for: list[str]) -> None:
    """Uninstall what only the manifest requires, which pip would not know of.

    torch stays: its extensions leave it out on purpose, and are built without isolation.
    """
    # Few builds need this, and its imports are slow.
    from vbuild.container.distributions import required_by

    settings = build.settings
    kept = required_by([*settings.declared_requires, *asked_for, "torch"])
    if names := sorted(required_by(settings.manifests_requires).keys() - kept.keys()):
        command = [str(HOME / "bin/uv"), "pip", "uninstall", "--no-cache", f"--python={PYTHON}"]
        _change(build, [*command, *names], "could not remove the manifest's requirements")


def _change(build: FreshBuild, command: list[str], failure: str) -> None:
    env: dict[str, str] = {}
    if build.session:
        # The session must see each change that later commands depend on.
        command, env = build.session.wrap("the archive", command, env, is_recorded=False)
    done = subprocess.run(command, env=env, cwd="/", stderr=subprocess.PIPE, text=True)
    if done.returncode:
        raise StepError(f"{failure}: {done.stderr.strip()}")
