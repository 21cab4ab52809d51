"""Test the selected targets, one after another: they share the GPU."""

import platform
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vbuild.commands.built_wheels import newest_wheel
from vbuild.commands.testing.fit import check_fit
from vbuild.commands.testing.gpus import Gpu, find_gpu
from vbuild.commands.testing.in_container import test_in_container
from vbuild.commands.testing.on_host import test_on_host
from vbuild.commands.testing.programs import Interpreter
from vbuild.common.wheelcheck import WheelError
from vbuild.common.wheelcheck.contents import Contents, unpack
from vbuild.core.errors import BuildError, EngineError, VbuildError
from vbuild.core.jobs.run import Run
from vbuild.core.manifest.merging import arch_named_by
from vbuild.core.plan import Target
from vbuild.core.text import shown


@dataclass(frozen=True)
class Outcome:
    target: Target
    wheel: Path
    seconds: float
    error: VbuildError | None

    @property
    def status(self) -> str:
        return "failed" if self.error else "ok"

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.target.name,
            "status": self.status,
            "wheel": str(self.wheel),
            "seconds": round(self.seconds, 2),
            "error": self.error and str(self.error),
        }


def for_this_machine(targets: Sequence[Target], *, named: bool) -> list[Target]:
    """Keep the targets for this CPU architecture. Raise if the user `named` any others."""
    here = arch_named_by(platform.machine()) or platform.machine()
    own = [target for target in targets if target.arch == here]
    if not own or (named and len(own) < len(targets)):
        other = next(target for target in targets if target.arch != here)
        raise EngineError(
            f"{other.name} cannot run on this machine, which is {here}",
            hint=f"Test it on an {other.arch} machine.",
        )
    return own


def run_tests(
    run: Run, *, on_host: bool, interpreter: Interpreter | None, say: Callable[[str], None]
) -> tuple[Gpu | None, list[Outcome]]:
    """Run each target's test. A GPU is needed only if there is a CUDA target."""
    gpu = find_gpu() if any(target.variant.cuda for target in run.targets) else None
    _check_test_commands(run)
    wheels = [(target, newest_wheel(run, target)) for target in run.targets if target.test_command]
    for target in run.targets:
        if not target.test_command:
            say(f"[{target.name}] left out, because it has no test command")
    outcomes = []
    for target, wheel in wheels:
        on_gpu = gpu if target.variant.cuda else None
        device = f"{on_gpu.name} ({on_gpu.arch}), driver {on_gpu.driver}" if on_gpu else "the CPU"
        say(f"[{target.name}] testing {shown(wheel)} on {device}")
        began, error = time.monotonic(), None
        try:
            own_run = replace(run, targets=[target])
            contents = _read_wheel(wheel)
            if on_gpu and target.cuda_version:
                check_fit(on_gpu, target.cuda_version, contents.all_device_code)
            if on_host:
                test_on_host(own_run, target, wheel, contents, interpreter)
            else:
                test_in_container(own_run, target, wheel, on_gpu)
        except VbuildError as raised:
            error = raised
            say(f"error: {target.name}: {error}")
        outcomes.append(Outcome(target, wheel, time.monotonic() - began, error))
    return gpu, outcomes


def _check_test_commands(run: Run) -> None:
    """Raise for a target without a test. Of several packages, only one needs to have a test."""
    tested = {target.group for target in run.targets if target.test_command}
    for target in run.targets:
        if not (target.test_command or (run.project.others and target.group in tested)):
            raise target.variant.error(
                "test.gpu_command" if target.variant.cuda else "test.command",
                f"{target.name} has no test to run",
                'Add one, as in "test": {"command": "pytest"}.',
            )


def _read_wheel(wheel: Path) -> Contents:
    try:
        with tempfile.TemporaryDirectory() as folder:
            return unpack(wheel, Path(folder))
    except WheelError as error:
        raise BuildError(str(error), where=shown(wheel), hint="Build it again.") from error
