"""What there is to test: each target's wheel and command."""

from dataclasses import dataclass
from pathlib import Path

from vbuild.commands.built_wheels import newest_wheel
from vbuild.core.jobs.run import Run
from vbuild.core.plan import Target


@dataclass(frozen=True)
class Subject:
    target: Target
    wheel: Path
    command: str


def find_subjects(run: Run) -> list[Subject]:
    """Return the targets to test. With several packages, those without a test are skipped."""
    tested = {target.group for target in run.targets if target.test_command}
    for target in run.targets:
        if not (target.test_command or (run.project.others and target.group in tested)):
            raise target.variant.error(
                "test.gpu_command" if target.variant.cuda else "test.command",
                f"{target.name} has no test to run",
                'Add one, as in "test": {"command": "pytest"}.',
            )
    return [Subject(t, newest_wheel(run, t), t.test_command) for t in run.targets if t.test_command]
