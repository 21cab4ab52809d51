"""Take the repository's own packages out of a list of requirements, and choose their wheels.

The two results go to separate folders, so a new wheel does not reinstall the other requirements.
"""

import os
import platform
import shutil
from pathlib import Path

from vbuild.common.protocol.settings import MOUNT
from vbuild.common.wheelcheck import local_wheels
from vbuild.container.distributions import python_version
from vbuild.container.paths import OUT
from vbuild.container.reporting import StepError

_OTHERS, _OWN = Path("/packages"), Path("/repaired")
# Where the Dockerfile mounts the chosen wheels.
_MOUNTED_AT = "/wheels"


def select_packages() -> None:
    own = {local_wheels.name_of(path): path for path in _OWN.glob("*.whl")}
    wheels = {**{local_wheels.name_of(path): path for path in _OTHERS.rglob("*.whl")}, **own}

    def wheel_of(name: str) -> Path:
        if name not in wheels:
            raise StepError(
                f"{name} is one of this project's packages, but its wheel was not given\n"
                "Build with vbuild or with the bake file, which build the packages together."
            )
        return wheels[name]

    shutil.copytree(MOUNT, OUT / "settings")
    file = OUT / "settings" / "requirements.txt"
    resolved = local_wheels.resolve(
        [*own, *file.read_text("utf-8").splitlines()],
        {*own, *os.environ["VBUILD_DISTRIBUTIONS"].split()},
        wheel_of,
        local_wheels.linux_markers(python_version(), platform.machine()),
    )
    file.write_text("".join(f"{line}\n" for line in resolved.lines), "utf-8")
    chosen = [path for name, path in sorted(resolved.wheels.items()) if name not in own]
    (OUT / "wheels").mkdir()
    for path in chosen:
        shutil.copyfile(path, OUT / "wheels" / path.name)
    (OUT / "wheels/wheels.txt").write_text("".join(f"{_MOUNTED_AT}/{p.name}\n" for p in chosen))
