"""Run a test command in a copy of the sources, where imports find only the installed package."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from vbuild.common.protocol import test_tree
from vbuild.common.protocol.settings import CheckSettings
from vbuild.common.wheelcheck.findings import Finding
from vbuild.container import sources
from vbuild.container.paths import SOURCE, site_packages
from vbuild.container.process import TimeLimitError, run_shell
from vbuild.container.reporting import StepError


def run_project_tests(
    settings: CheckSettings,
    wheel: str,
    env: Mapping[str, str],
    tree: Path,
    failure: str = 'the manifest\'s "test.command" failed',
) -> Iterator[Finding]:
    sources.sync(sources.Sources(SOURCE), tree, {})
    folders = {**settings.other_package_dirs, wheel.partition("-")[0]: settings.package_dir}
    removed = test_tree.hide_sources(tree, folders, site_packages())
    try:
        run_shell(settings.command, failure, env, tree, minutes=settings.timeout_minutes)
    except TimeLimitError as error:
        yield Finding("test", str(error), 'If it needs longer, raise "test.timeout_minutes".')
    except StepError as error:
        yield Finding("test", str(error), test_tree.hint_for(settings.command, removed))


def run_tests() -> None:
    """Run `run-tests WHEEL` in the container of `vbuild test`.

    The error leaves out the test's output, which the user has just seen.
    """
    settings, tree = CheckSettings.load(), Path("/project")
    for found in run_project_tests(settings, sys.argv[2], os.environ, tree, "the test failed"):
        raise StepError("\n".join(filter(None, [found.message.splitlines()[0], found.hint])))
