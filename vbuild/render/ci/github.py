"""A whole GitHub Actions workflow, and the matrix for a workflow of the project's own."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vbuild.manifest import catalog
from vbuild.plan import Target
from vbuild.render.ci import common
from vbuild.render.ci import github_scripts as scripts
from vbuild.render.ci.common import IMAGE_RESULTS, UNTRUSTED_SCOPE, Plan

Step = dict[str, Any]
Job = dict[str, Any]

_MOST_JOBS = 256
_HOSTED = {"x86_64": "ubuntu-24.04", "aarch64": "ubuntu-24.04-arm"}
_SHORT_MINUTES = 30
_ON_DEFAULT_BRANCH = "github.ref_name == github.event.repository.default_branch"
_IS_TRUSTED = (
    f"github.event_name != 'pull_request' && (github.ref_type == 'tag' || {_ON_DEFAULT_BRANCH})"
)
_IS_RELEASE = "github.event_name != 'pull_request' && github.ref_type == 'tag'"
# A branch is built through its pull request, and not a second time for each push.
_IS_WANTED = f"github.event_name != 'push' || github.ref_type == 'tag' || {_ON_DEFAULT_BRANCH}"
_IS_NO_FORK = (
    "github.event_name != 'pull_request' || "
    "github.event.pull_request.head.repo.full_name == github.repository"
)
_TOKEN = {"GH_TOKEN": "${{ github.token }}"}
_REASONS = {
    "contents: read": "to check out",
    "contents: write": "to publish in this repository",
    "packages: read": "to pull from ghcr.io",
    "packages: write": "to push to ghcr.io",
    "pages: write": "to deploy the site",
    "id-token: write": "to prove where this comes from",
}


def _check_no_expression(plan: Plan) -> None:
    """GitHub would put its value into a script, and that may be a stranger's text."""
    for key, value in plan.ci.model_dump().items():
        if "${{" in str(value):
            raise plan.manifest.source.error(
                ("ci", key),
                "has `${{`, which GitHub would replace before the shell sees it",
                'Use the shell\'s variables, such as $GITHUB_REF_NAME, or those of "ci.secrets".',
            )


def _run(name: str, *lines: str, env: dict[str, str] | None = None, **more: str) -> Step:
    return {"name": name, **more, **({"env": env} if env else {}), "run": "\n".join(lines)}


def _use(action: str, **inputs: object) -> Step:
    step: Step = {"uses": f"{action}@{catalog.GITHUB_ACTIONS[action].split()[0]}"}
    if inputs:
        step["with"] = {name.replace("_", "-"): value for name, value in inputs.items()}
    return step


def _runners(plan: Plan) -> dict[str, str]:
    return {**_HOSTED, **plan.ci.queues}


class _Workflow:
    def __init__(self, plan: Plan, path: Path) -> None:
        self._plan, self._ci = plan, plan.ci
        self._runners = _runners(plan)
        # The project may be in a subfolder of its repository.
        top = next((folder.parent for folder in path.parents if folder.name == ".github"), None)
        self._root = os.path.relpath(plan.manifest.root, top or plan.manifest.root)
        self._makes_wheels = any(target.makes_wheel for target in plan.targets)
        self._gates = ["build", *(["gpu-test"] if plan.gpu_tested else [])]
        self._cache_is_on_ghcr = (self._ci.cache or "ghcr.io/").startswith("ghcr.io/")

    def document(self) -> dict[str, Any]:
        plan = self._plan
        jobs = {"check": self._check(), "build": self._build()}
        jobs |= {"gpu-test": self._gpu_test()} if plan.gpu_tested else {}
        jobs |= {"images": self._images()} if plan.pushed else {}
        jobs |= {"join-images": self._join()} if plan.joins_images else {}
        jobs |= {"publish": self._publish()} if plan.runs_after else {}
        if self._makes_wheels:
            jobs |= {"release": self._release()}
            jobs |= {"index": self._index(), "pages": self._pages()} if self._ci.pages else {}
            jobs |= {"pypi": self._pypi()}
        folder = {} if self._root == "." else {"working-directory": self._root}
        return {
            "name": f"Wheels of {plan.project}",
            "on": {
                "push": {"branches": ["**"], "tags": ["v[0-9]*", "[0-9]*"]},
                "pull_request": {},
                "workflow_dispatch": {},
            },
            "permissions": {},
            "concurrency": {
                "group": f"vbuild-{plan.project}-${{{{ github.ref }}}}",
                "cancel-in-progress": "${{ github.event_name == 'pull_request' }}",
            },
            "defaults": {"run": {"shell": "bash", **folder}},
            "jobs": jobs,
        }

    def _job(
        self,
        name: str,
        steps: Sequence[Step],
        permissions: dict[str, str],
        *,
        needs: Sequence[str] = (),
        condition: str = "",
        **more: Any,
    ) -> Job:
        if any(step.get("run") == scripts.LOG_IN for step in steps):
            # A runner of the project's own would keep the token for its next job.
            steps = [
                *steps,
                _run("Log out of ghcr.io", scripts.LOG_OUT, env=None, **{"if": "always()"}),
            ]
        return {
            "name": name,
            **({"needs": list(needs)} if needs else {}),
            **({"if": condition} if condition else {}),
            "runs-on": _HOSTED["x86_64"],
            "timeout-minutes": _SHORT_MINUTES,
            "permissions": permissions,
            **more,
            "steps": list(steps),
        }

    def _on_builders(self, targets: Sequence[Target], runner: str = "") -> dict[str, Any]:
        """The keys of a job that runs once for each variant and architecture."""
        entries = [
            {
                "name": job[0].family,
                "targets": " ".join(target.name for target in job),
                "runner": self._runners[runner or job[0].arch],
            }
            for job in common.by_family(targets, _MOST_JOBS)
        ]
        return {
            "runs-on": "${{ matrix.runner }}",
            "timeout-minutes": self._ci.timeout_minutes,
            "strategy": {"fail-fast": False, "matrix": {"include": entries}},
        }

    def _path(self, name: str) -> str:
        """For an action, which knows no working directory."""
        return os.path.normpath(f"{self._root}/{name}")

    def _start(self, *, whole: bool = False) -> list[Step]:
        """`whole` is for a build, whose version may come from the tags."""
        history = {"fetch_depth": 0} if whole else {}
        source = self._ci.install
        install = _run(
            "Install vbuild",
            *([] if source else [scripts.INSTALL_UNLESS_THERE]),
            'vbuild_env=$(mktemp -d "$RUNNER_TEMP/vbuild.XXXXXX")',
            *common.install_commands('"$VBUILD_INSTALL"'),
            # That command alone, so that the job's `python` stays the runner's.
            'mkdir "$vbuild_env/path" && ln -s ../bin/vbuild "$vbuild_env/path/"',
            'echo "$vbuild_env/path" >>"$GITHUB_PATH"',
            env={"VBUILD_INSTALL": source or "${{ vars.VBUILD_INSTALL }}"},
        )
        checkout = _use(
            "actions/checkout", persist_credentials=False, submodules="recursive", **history
        )
        return [checkout, install]

    def _command(self, name: str, *lines: str, **env: str) -> Step:
        """A step that starts with "ci.before"."""
        named = set(re.findall(r"\w+", "\n".join([*self._ci.before, *lines])))
        secrets = {key: f"${{{{ secrets.{key} }}}}" for key in self._ci.secrets if key in named}
        return _run(name, *self._ci.before, *lines, env={**env, **secrets})

    def _vbuild(self, command: str, *more: str) -> str:
        words = map(shlex.quote, self._plan.flags())
        return " ".join(["vbuild", command, '"${targets[@]}"', *words, *more])

    def _cache(self) -> str:
        cache = self._ci.cache
        return f"cache={shlex.quote(cache)}" if cache else scripts.REPOSITORY_CACHE

    def _prepare(self, *, log_in: bool, new_builder: bool = True) -> list[Step]:
        script = scripts.PREPARE_RUNNER.format(builder=scripts.NEW_BUILDER if new_builder else "")
        login = [_run("Log in to ghcr.io", scripts.LOG_IN, env=_TOKEN)] if log_in else []
        return [_run("Prepare a hosted runner", script), *login]

    def _upload(self, kind: str, pattern: str, if_none: str = "error") -> Step:
        name, path = f"{kind}-${{{{ matrix.name }}}}", self._path(pattern)
        return _use("actions/upload-artifact", name=name, path=path, if_no_files_found=if_none)

    def _download(self, pattern: str = "wheels-*", folder: str = "dist") -> Step:
        path = self._path(folder)
        return _use("actions/download-artifact", pattern=pattern, merge_multiple=True, path=path)

    def _gather(self, *more: str) -> list[Step]:
        """Put every job's wheels into `dist`."""
        path = "${{ runner.temp }}/wheels"
        download = _use("actions/download-artifact", pattern="wheels-*", path=path)
        return [download, _run("Gather the wheels", scripts.GATHER, *more)]

    def _check(self) -> Job:
        steps = [*self._start(), self._command("Check", *self._plan.check_commands())]
        return self._job("Check", steps, {"contents": "read"}, condition=_IS_WANTED)

    def _build(self) -> Job:
        targets = self._plan.targets
        build = self._command(
            "Build",
            scripts.READ_TARGETS,
            self._cache(),
            scripts.CHOOSE_CACHES,
            scripts.KEEP_APART.format(scope=UNTRUSTED_SCOPE),
            scripts.ON_A_TAG,
            self._vbuild("build", '"${flags[@]}"'),
            TARGETS="${{ matrix.targets }}",
            TRUSTED=f"${{{{ {_IS_TRUSTED} }}}}",
        )
        if_none = "error" if all(target.makes_wheel for target in targets) else "ignore"
        steps = [
            *self._start(whole=True),
            *self._prepare(log_in=self._cache_is_on_ghcr),
            build,
            self._upload("wheels", "dist/*.whl", if_none),
        ]
        packages = {"packages": "write"} if self._cache_is_on_ghcr else {}
        return self._job(
            "Build ${{ matrix.name }}",
            steps,
            {"contents": "read", **packages},
            needs=["check"],
            **self._on_builders(targets),
        )

    def _gpu_test(self) -> Job:
        plan = self._plan
        test = self._command(
            "Test",
            scripts.READ_TARGETS,
            scripts.KEEP_APART.format(scope=UNTRUSTED_SCOPE),
            self._vbuild("test", *plan.test_flags(plan.gpu_tested)),
            TARGETS="${{ matrix.targets }}",
            TRUSTED=f"${{{{ {_IS_TRUSTED} }}}}",
        )
        # Where variants share jobs, a test's job need not have the name of its build's.
        has_own_build = len({target.family for target in plan.targets}) <= _MOST_JOBS
        steps = [
            *self._start(whole=True),
            *self._prepare(log_in=False, new_builder=False),
            self._download("wheels-${{ matrix.name }}" if has_own_build else "wheels-*"),
            test,
        ]
        return self._job(
            "Test ${{ matrix.name }} on a GPU",
            steps,
            {"contents": "read"},
            needs=["build"],
            condition=_IS_NO_FORK,
            **self._on_builders(plan.gpu_tested, "gpu"),
        )

    def _pushes_to_ghcr(self) -> bool:
        repositories = (target.settings.image.repository or "" for target in self._plan.pushed)
        return any(name.startswith("ghcr.io/") for name in repositories)

    def _images(self) -> Job:
        result = f'>"{IMAGE_RESULTS}/$NAME.json"'
        push = self._command(
            "Push",
            scripts.READ_TARGETS,
            self._cache(),
            scripts.ON_A_TAG,
            f"mkdir -p {IMAGE_RESULTS}",
            self._vbuild("build", '--cache-from "$cache" --push --json', result),
            TARGETS="${{ matrix.targets }}",
            NAME="${{ matrix.name }}",
        )
        access = "write" if self._pushes_to_ghcr() else "read" if self._cache_is_on_ghcr else ""
        steps = [*self._start(whole=True), *self._prepare(log_in=bool(access)), push]
        if self._plan.joins_images:
            steps.append(self._upload("images", f"{IMAGE_RESULTS}/*.json"))
        return self._job(
            "Push ${{ matrix.name }}",
            steps,
            {"contents": "read", **({"packages": access} if access else {})},
            needs=self._gates,
            condition=_IS_TRUSTED,
            **self._on_builders(self._plan.pushed),
        )

    def _join(self) -> Job:
        on_ghcr = self._pushes_to_ghcr()
        steps = [
            *self._start(),
            *([_run("Log in to ghcr.io", scripts.LOG_IN, env=_TOKEN)] if on_ghcr else []),
            self._download("images-*", IMAGE_RESULTS),
            self._command("Join", f"vbuild build --join {IMAGE_RESULTS}"),
        ]
        permissions = {"contents": "read", **({"packages": "write"} if on_ghcr else {})}
        return self._job("Join the images", steps, permissions, needs=["images"])

    def _publish(self) -> Job:
        tag = "${{ github.ref_type == 'tag' && github.ref_name || '' }}"
        after = self._command("Publish", *self._ci.after, VBUILD_RELEASE_TAG=tag)
        steps = [*self._start(), *(self._gather() if self._makes_wheels else []), after]
        return self._job(
            "Publish", steps, {"contents": "read"}, needs=self._gates, condition=_IS_TRUSTED
        )

    def _release(self) -> Job:
        env = {**_TOKEN, "GH_REPO": "${{ github.repository }}"}
        steps = [
            *self._gather(scripts.WRITE_METADATA),
            _run("Make the release", scripts.RELEASE, env=env, id="release"),
        ]
        return self._job(
            "Release",
            steps,
            {"contents": "write"},
            needs=self._gates,
            condition=_IS_RELEASE,
            outputs={"pypi": "${{ steps.release.outputs.pypi }}"},
        )

    def _index(self) -> Job:
        flags = "".join(f"{shlex.quote(word)} " for word in self._plan.flags())
        steps = [
            *self._start(),
            self._download(),
            _run("Write the metadata files", scripts.WRITE_METADATA),
            _run("Add the release", scripts.UPDATE_INDEX.format(flags=flags), env=_TOKEN),
            _use("actions/upload-pages-artifact", path="${{ runner.temp }}/site"),
        ]
        return self._job(
            "Update the index",
            steps,
            {"contents": "write"},
            needs=["release"],
            concurrency={"group": "package-index", "cancel-in-progress": False},
        )

    def _pages(self) -> Job:
        return self._job(
            "Deploy the index",
            [_use("actions/deploy-pages")],
            {"pages": "write", "id-token": "write"},
            needs=["index"],
            environment="github-pages",
        )

    def _pypi(self) -> Job:
        steps = [
            self._download(),
            _run("Keep the unlabelled wheels", scripts.DROP_LABELLED),
            _use(
                "pypa/gh-action-pypi-publish", packages_dir=self._path("dist"), skip_existing=True
            ),
        ]
        return self._job(
            "Publish on PyPI",
            steps,
            {"id-token": "write"},
            needs=["release"],
            condition="needs.release.outputs.pypi == 'true'",
            environment="pypi",
        )


def render_workflow(plan: Plan, path: Path) -> str:
    _check_no_expression(plan)
    text = common.as_yaml(_Workflow(plan, path).document())
    # YAML's writer has no comments. No script is indented as little as these keys are.
    for action, pin in catalog.GITHUB_ACTIONS.items():
        line = f"\n    - uses: {action}@{pin.split()[0]}"
        text = text.replace(line, f"{line} # {pin.split()[1]}")
    for permission, reason in _REASONS.items():
        text = re.sub(rf"(?m)^ {{6}}{permission}$", rf"\g<0> # {reason}", text)
    return re.sub(r"(?m)(?<!jobs:\n)^  [\w-]+:\n    name: ", r"\n\g<0>", text)


def github_matrix(plan: Plan) -> dict[str, Any]:
    groups = common.by_wheel(plan.targets)
    if len(groups) > _MOST_JOBS:
        groups = common.by_family(plan.targets, _MOST_JOBS)
    jobs = [
        {
            "name": job[0].name,
            "arguments": shlex.join(plan.selecting(job)),
            "variant": job[0].variant.name,
            "arch": job[0].arch,
            "runner": _runners(plan)[job[0].arch],
        }
        for job in groups
    ]
    return {"include": jobs}
