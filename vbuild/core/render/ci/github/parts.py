"""The building blocks of the GitHub workflow: conditions, steps and a job's common keys."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from vbuild.core.manifest import catalog
from vbuild.core.plan import Target
from vbuild.core.render.ci import common
from vbuild.core.render.ci.common import Plan
from vbuild.core.render.ci.github import scripts

Step = dict[str, Any]
Job = dict[str, Any]

MOST_JOBS = 256
# GitHub ends a job on one of its own runners after this long.
MOST_HOSTED_MINUTES = 360
# vbuild and docker read these variables.
_READ_BY_BUILDS = re.compile(r"(VBUILD|DOCKER|BUILDX|BUILDKIT)_.*|.*_PROXY", re.IGNORECASE)
_HOSTED = {"x86_64": "ubuntu-24.04", "aarch64": "ubuntu-24.04-arm"}
_ON_DEFAULT_BRANCH = "github.ref_name == github.event.repository.default_branch"
IS_TRUSTED = (
    f"github.event_name != 'pull_request' && (github.ref_type == 'tag' || {_ON_DEFAULT_BRANCH})"
)
IS_RELEASE = "github.event_name != 'pull_request' && github.ref_type == 'tag'"
# A branch is built through its pull request, and not a second time for each push.
IS_WANTED = f"github.event_name != 'push' || github.ref_type == 'tag' || {_ON_DEFAULT_BRANCH}"
IS_NO_FORK = (
    "github.event_name != 'pull_request' || "
    "github.event.pull_request.head.repo.full_name == github.repository"
)
TAG = "${{ github.ref_type == 'tag' && github.ref_name || '' }}"
TRUSTED = f"${{{{ {IS_TRUSTED} }}}}"
TOKEN = {"GH_TOKEN": "${{ github.token }}"}


def run_step(name: str, *lines: str, env: dict[str, str] | None = None, **more: str) -> Step:
    return {"name": name, **more, **({"env": env} if env else {}), "run": "\n".join(lines)}


LOG_IN = run_step("Log in to ghcr.io", scripts.LOG_IN, env=TOKEN)
LOG_OUT = {"name": "Log out of ghcr.io", "if": "always()", "run": "docker logout ghcr.io"}


def use(action: str, **inputs: object) -> Step:
    step: Step = {"uses": f"{action}@{catalog.GITHUB_ACTIONS[action].split()[0]}"}
    if inputs:
        step["with"] = {name.replace("_", "-"): value for name, value in inputs.items()}
    return step


def _secrets(keys: Sequence[str]) -> dict[str, str]:
    # A private repository can be set to give its secrets to forks, so check for a fork here.
    return {key: f"${{{{ ({IS_NO_FORK}) && secrets.{key} || '' }}}}" for key in keys}


def runners(plan: Plan) -> dict[str, str]:
    return {**_HOSTED, **plan.ci.queues}


class Parts:
    def __init__(self, plan: Plan, path: Path) -> None:
        self.plan, self.ci = plan, plan.ci
        self._runners = runners(plan)
        # The project may be in a subfolder of its repository.
        top = next((folder.parent for folder in path.parents if folder.name == ".github"), None)
        self.root = os.path.relpath(plan.manifest.root, top or plan.manifest.root)
        self.makes_wheels = any(target.makes_wheel for target in plan.targets)
        self.gates = ["build", *(["gpu-test"] if plan.gpu_tested else [])]
        """The jobs that must pass before anything is published."""
        self.gates += ["check-release"] if self.makes_wheels else []
        self.cache_is_on_ghcr = (self.ci.cache or "ghcr.io/").startswith("ghcr.io/")
        self.pushes_to_ghcr = any(name.startswith("ghcr.io/") for name in plan.repositories)

    def job(
        self,
        name: str,
        steps: Sequence[Step],
        permissions: dict[str, str],
        *,
        needs: Sequence[str] = (),
        condition: str = "",
        **more: Any,
    ) -> Job:
        if LOG_IN in steps:
            # A self-hosted runner would keep the token for its next job.
            steps = [*steps, LOG_OUT]
        return {
            "name": name,
            **({"needs": list(needs)} if needs else {}),
            **({"if": condition} if condition else {}),
            "runs-on": _HOSTED["x86_64"],
            "timeout-minutes": self.ci.timeout_minutes,
            "permissions": permissions,
            **more,
            "steps": list(steps),
        }

    def on_builders(
        self,
        targets: Sequence[Target],
        runner: str = "",
        more: Callable[[list[Target]], dict[str, str]] | None = None,
    ) -> dict[str, Any]:
        """The keys of a job that runs once for each variant and architecture."""
        entries = [
            {
                "name": job[0].group,
                "targets": " ".join(common.names_of(job)),
                "runner": self._runners[runner or job[0].arch],
                **(more(job) if more else {}),
            }
            for job in common.by_variant(targets, MOST_JOBS)
        ]
        return {
            "runs-on": "${{ matrix.runner }}",
            "strategy": {"fail-fast": False, "matrix": {"include": entries}},
        }

    def path(self, name: str) -> str:
        """Return a path from the repository's root, since actions ignore `working-directory`."""
        return os.path.normpath(f"{self.root}/{name}")

    def start(self, *, whole: bool = False) -> list[Step]:
        """Return the steps that check out and install vbuild.

        `whole` fetches all history, because a build may take its version from the tags.
        """
        history = {"fetch_depth": 0} if whole else {}
        source = self.ci.install
        install = run_step(
            "Install vbuild",
            *([] if source else [scripts.INSTALL_UNLESS_THERE]),
            'vbuild_env=$(mktemp -d "$RUNNER_TEMP/vbuild.XXXXXX")',
            *common.install_commands('"$VBUILD_INSTALL"'),
            # Only `vbuild` goes on PATH, so that the job's `python` stays the runner's.
            'mkdir "$vbuild_env/path" && ln -s ../bin/vbuild "$vbuild_env/path/"',
            'echo "$vbuild_env/path" >>"$GITHUB_PATH"',
            env={"VBUILD_INSTALL": source or "${{ vars.VBUILD_INSTALL }}"},
        )
        checkout = use(
            "actions/checkout", persist_credentials=False, submodules="recursive", **history
        )
        return [checkout, install]

    def command(self, name: str, *lines: str, **env: str) -> Step:
        """Return a step that runs "ci.before", and then `lines` of vbuild's own."""
        return self._with_secrets(name, lines, env, self._secrets_for_builds())

    def own_command(self, name: str, *lines: str, **env: str) -> Step:
        """Return a step that runs "ci.before", and then `lines` of the project's."""
        return self._with_secrets(name, lines, env, self.ci.secrets)

    def secrets_of_vbuild(self) -> dict[str, str]:
        """Return the `env` for a step that runs vbuild without "ci.before"."""
        return _secrets(list(filter(_READ_BY_BUILDS.fullmatch, self.ci.secrets)))

    def _secrets_for_builds(self) -> list[str]:
        """Leave out the secrets that are clearly for "ci.after" or "ci.steps".

        Tools such as twine and aws read theirs from the environment, so no command need name them.
        """
        later = [*self.ci.after, *(line for step in self.ci.steps for line in step.run)]
        named_first, named_later = (
            set(re.findall(r"\w+", "\n".join(lines))) for lines in (self.ci.before, later)
        )

        def is_for_later(key: str) -> bool:
            if key in named_first or _READ_BY_BUILDS.fullmatch(key):
                return False
            return key in named_later or bool(later and not self.ci.before)

        return [key for key in self.ci.secrets if not is_for_later(key)]

    def _with_secrets(
        self, name: str, lines: Sequence[str], env: dict[str, str], keys: Sequence[str]
    ) -> Step:
        before = list(self.ci.before)
        if before and keys:
            every = "".join(f"${key}" for key in keys)
            before = [scripts.WITHOUT_LOGINS.format(secrets=every), *before, "set -e"]
        return run_step(name, *before, *lines, env={**env, **_secrets(keys)})

    def for_targets(self, name: str, *lines: str, **env: str) -> Step:
        """Return a `command` that has the matrix entry's targets in the array `targets`."""
        return self.command(
            name, scripts.READ_TARGETS, *lines, TARGETS="${{ matrix.targets }}", **env
        )

    def vbuild(self, command: str, *more: str) -> str:
        words = map(shlex.quote, self.plan.flags())
        return " ".join(["vbuild", command, '"${targets[@]}"', *words, *more])

    def cache(self) -> str:
        cache = self.ci.cache
        return f"cache={shlex.quote(cache)}" if cache else scripts.REPOSITORY_CACHE

    def prepare(self, *, log_in: bool, new_builder: bool = True) -> list[Step]:
        script = scripts.PREPARE_RUNNER.format(builder=scripts.NEW_BUILDER if new_builder else "")
        return [run_step("Prepare a hosted runner", script), *([LOG_IN] if log_in else [])]

    def upload(self, kind: str, pattern: str, if_none: str = "error") -> Step:
        name, path = f"{kind}-${{{{ matrix.name }}}}", self.path(pattern)
        # A second run of a job would otherwise leave two of this name, and either may be taken.
        inputs = {"if_no_files_found": if_none, "overwrite": True}
        return use("actions/upload-artifact", name=name, path=path, **inputs)

    def download(self, pattern: str, folder: str = "dist") -> Step:
        path = self.path(folder)
        return use("actions/download-artifact", pattern=pattern, merge_multiple=True, path=path)

    def download_wheels(self) -> Step:
        """Put the wheels of the matrix entry's targets into `dist`."""
        # If variants had to share jobs, the build's artifact may have another variant's name.
        has_own_build = len({target.group for target in self.plan.targets}) <= MOST_JOBS
        return self.download("wheels-${{ matrix.name }}" if has_own_build else "wheels-*")

    def download_every_wheel(self) -> Step:
        path = "${{ runner.temp }}/wheels"
        return use("actions/download-artifact", pattern="wheels-*", path=path)

    def gather(self) -> list[Step]:
        """Put every job's wheels into `dist`."""
        return [self.download_every_wheel(), run_step("Gather the wheels", scripts.GATHER)]
