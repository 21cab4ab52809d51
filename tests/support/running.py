"""Run vbuild and docker as a user would, and look inside what they make."""

import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

from vbuild.core.plan import mirrored

VBUILD = [sys.executable, "-m", "vbuild"]
BUILDER = "pytorch/manylinux2_28-builder:cuda12.9"
CPU_BUILDER = "quay.io/pypa/manylinux_2_28_x86_64:latest"
PYTHON = "/opt/python/cp312-cp312/bin/python"


def image(name):
    return mirrored(name, os.environ.get("VBUILD_MIRROR"))


def start(project, *arguments, env=None, command=VBUILD):
    """Its output goes to files, so that it never waits for a reader."""
    root = project if isinstance(project, Path) else project.root
    files = [Path(os.environ["XDG_CACHE_HOME"], os.urandom(4).hex()) for _ in range(2)]
    with files[0].open("wb") as out, files[1].open("wb") as err:
        child = subprocess.Popen(
            [*command, *map(str, arguments)],
            cwd=root,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
        )
    return Process(child, *files)


class Process:
    def __init__(self, child, out, err):
        self.child, self._out, self._err = child, out, err

    @property
    def out(self):
        return self._out.read_text(errors="replace")

    @property
    def err(self):
        return self._err.read_text(errors="replace")

    @property
    def targets(self):
        return json.loads(self.out)["targets"]

    @property
    def target(self):
        (target,) = self.targets
        return target

    @property
    def wheel(self):
        return Path(self.target["wheel"])

    def finish(self, code=0):
        try:
            status = self.child.wait(1500)
        finally:
            self.child.kill()
        assert status == code, self.err[-6000:]
        return self

    def await_line(self, text):
        until(lambda: text in self.err or self.child.poll() is not None, 300)
        assert text in self.err, self.err[-3000:]


def steps_run(log):
    """Without the layers that all tests share. A busy engine makes those again at times."""
    shared = ("vbuild-programs:", "vbuild-settings:", "base:", "vbuild-toolchain:")
    steps = (line.partition("=> ")[2] for line in log.splitlines() if "=> " in line)
    return [step for step in steps if not step.startswith(shared)]


def vbuild(project, *arguments, code=0, **how):
    return start(project, *arguments, **how).finish(code)


def build(project, *arguments, **how):
    return vbuild(project, "build", "--json", *arguments, **how)


def until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not come about in time"
        time.sleep(0.05)
    return result


def docker(*arguments, check=True, **settings):
    done = subprocess.run(
        ["docker", *map(str, arguments)], capture_output=True, text=True, **settings
    )
    assert not check or done.returncode == 0, done.stderr[-4000:]
    return done


def without_vbuild():
    bin_folder = os.fspath(Path(sys.executable).parent)
    path = os.pathsep.join(p for p in os.environ["PATH"].split(os.pathsep) if p != bin_folder)
    assert not shutil.which("vbuild", path=path)
    return {**os.environ, "PATH": path, "BUILDX_BAKE_ENTITLEMENTS_FS": "0"}


def bake(project, target, **variables):
    """Build from the rendered files, where vbuild is not installed."""
    file, flags = "docker/docker-bake.json", ["--allow=network.host"]
    if "--allow" not in docker("buildx", "bake", "--help").stdout:
        # So old a bake takes a network only from a Compose file.
        settings = {"context": ".", "network": os.environ.get("VBUILD_NETWORK", "default")}
        names = json.loads((project / file).read_text())["target"].keys() - {"_common"}
        services = {"services": {name: {"build": settings} for name in names}}
        (compose := project.root.with_suffix(".yml")).write_text(json.dumps(services))
        flags = ["-f", compose]
    env = {**without_vbuild(), **variables}
    docker("buildx", "bake", "-f", file, *flags, target, cwd=project.root, env=env)


def in_image(name, wheel, *command):
    """Run a command with the wheel unpacked in its folder."""
    folder = Path(os.environ["XDG_CACHE_HOME"], os.urandom(4).hex())
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    mount = ["--volume", f"{folder}:/wheel:ro", "--workdir", "/wheel", "--entrypoint", ""]
    return docker("run", "--rm", "--network=none", *mount, name, *command).stdout.strip()


def value_of(wheel):
    program = "import mod; print(mod.value())"
    return int(in_image(image(CPU_BUILDER), wheel, PYTHON, "-c", program))


def member(wheel, ending):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(ending))
        return archive.read(name).decode()


def processes(marker):
    """The command lines that hold a marker. A local engine's containers are among them."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            line = path.read_bytes().replace(b"\0", b" ").decode(errors="replace")
        except OSError:
            continue
        found += [line] if marker in line else []
    return found


def as_user(wheel, script, base=None):
    """Install a wheel with pip, from its own folder alone, and run a script."""
    install = f"{PYTHON} -m venv /v && . /v/bin/activate"
    install += f" && pip install -q --no-index -f /w /w/{wheel.name}"
    command = ["--volume", f"{wheel.parent}:/w:ro", base or image(CPU_BUILDER), "sh", "-c"]
    return docker("run", "--rm", "--network=none", *command, f"{install} && {script}").stdout
