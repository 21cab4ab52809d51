"""Renders a whole GitHub Actions workflow, or only the matrix for a project's own workflow."""

import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from vbuild.core.manifest import catalog
from vbuild.core.manifest.steps import IMAGES, PUBLISH, WHEELS, job_name
from vbuild.core.plan import Target
from vbuild.core.render.ci import common
from vbuild.core.render.ci.common import IMAGE_RESULTS, SHARD_FOLDER, OwnStep, Plan
from vbuild.core.render.ci.github import scripts
from vbuild.core.render.ci.github.parts import (
    IS_NO_FORK,
    IS_TRUSTED,
    IS_WANTED,
    LOG_IN,
    MOST_HOSTED_MINUTES,
    MOST_JOBS,
    TAG,
    TOKEN,
    TRUSTED,
    Job,
    Parts,
    Step,
    run_step,
    runners,
    use,
)
from vbuild.core.render.ci.github.release import check_job, release_jobs

_MINUTES_AROUND_A_SHARD = 20
_REASONS = {
    "actions: read": "to see who has approved",
    "contents: read": "to check out",
    "contents: write": "to publish in this repository",
    "packages: read": "to pull from ghcr.io",
    "packages: write": "to push to ghcr.io",
    "pages: read": "to see which branch the site has",
    "pages: write": "to have the site built",
    "id-token: write": "to prove where this comes from",
}


def _check_no_expression(plan: Plan) -> None:
    """Refuse `${{ }}`: GitHub pastes its value into the script, and an outsider may control it."""
    for key, value in plan.ci.model_dump().items():
        if "${{" in str(value):
            raise plan.manifest.source.error(
                ("ci", key),
                "has `${{`, which GitHub would replace before the shell sees it",
                'Use the shell\'s variables, such as $GITHUB_REF_NAME, or those of "ci.secrets".',
            )


class _Workflow(Parts):
    def document(self) -> dict[str, Any]:
        plan = self.plan
        sharded = plan.sharded(MOST_JOBS)
        jobs = {"check": self._check(), **({"shards": self._shards(sharded)} if sharded else {})}
        jobs |= {"build": self._build(has_shards=bool(sharded))}
        jobs |= {"gpu-test": self._gpu_test()} if plan.gpu_tested else {}
        jobs |= {"check-release": check_job(self)} if self.makes_wheels else {}
        jobs |= {"images": self._images()} if plan.pushed else {}
        jobs |= {"join-images": self._join()} if plan.joins_images else {}
        jobs |= {"publish": self._publish()} if plan.runs_after else {}
        jobs |= release_jobs(self) if self.makes_wheels else {}
        jobs |= _own_jobs(self, jobs.keys())
        group = f"vbuild-{plan.project}-${{{{ github.ref }}}}"
        if any(own.keys.approve for own in plan.own_steps):
            # With one concurrency group for the workflow, a run that waits for approval would block
            # the next run. So only the jobs that publish are serialized.
            for name in jobs.keys() & {"images", "join-images", "publish"}:
                each = "-${{ matrix.name }}" if name == "images" else ""
                steps = jobs[name].pop("steps")
                jobs[name] |= {"concurrency": {"group": f"{group}-{name}{each}"}, "steps": steps}
            group += "-${{ github.event_name == 'pull_request' || github.run_id }}"
        tags = [f"{name}{v}[0-9]*" for name in ("", f"{plan.project}-") for v in ("v", "")]
        folder = {} if self.root == "." else {"working-directory": self.root}
        return {
            "name": f"Wheels of {plan.project}",
            "on": {
                "push": {"branches": ["**"], "tags": tags},
                "pull_request": {},
                "workflow_dispatch": {},
            },
            "permissions": {},
            "concurrency": {
                "group": group,
                "cancel-in-progress": "${{ github.event_name == 'pull_request' }}",
            },
            "defaults": {"run": {"shell": "bash", **folder}},
            "jobs": jobs,
        }

    def _check(self) -> Job:
        steps = [*self.start(), self.command("Check", *self.plan.check_commands())]
        return self.job("Check", steps, {"contents": "read"}, condition=IS_WANTED)

    def _shards(self, groups: list[list[Target]]) -> Job:
        count = self.ci.shards
        minutes = self.ci.timeout_minutes
        if_hosted = min(minutes, MOST_HOSTED_MINUTES - _MINUTES_AROUND_A_SHARD)
        minutes = minutes if self.ci.queues.keys() - {"gpu"} else if_hosted
        flags = f'--shard "$SHARD/{count}" {common.time_limit(minutes)} "${{flags[@]}}"'
        shorter = scripts.HOSTED_TIME_LIMIT.format(flag=common.time_limit(if_hosted))
        compile = self.for_targets(
            "Compile a share",
            self.cache(),
            scripts.CHOOSE_CACHES,
            scripts.SHARD_TO_FOLDER,
            *([shorter] if if_hosted < minutes else []),
            scripts.KEEP_APART,
            self.vbuild("build", flags),
            SHARD="${{ matrix.shard }}",
            TRUSTED=TRUSTED,
        )
        upload = use(
            "actions/upload-artifact",
            name="shards-${{ matrix.name }}-${{ matrix.shard }}",
            path=self.path(SHARD_FOLDER),
            if_no_files_found="ignore",
            retention_days=1,
            overwrite=True,
        )
        steps = [*self.start(whole=True), *self.prepare(log_in=self.cache_is_on_ghcr), compile]
        keys = self.on_builders([target for group in groups for target in group])
        # The step must time out before the job does. A failed step is tolerated, but a job that
        # times out is cancelled, which would skip the build.
        compile["timeout-minutes"] = minutes
        keys["timeout-minutes"] = minutes + _MINUTES_AROUND_A_SHARD
        matrix = keys["strategy"]["matrix"]
        matrix["include"] = [
            {**entry, "shard": number + 1} for entry in matrix["include"] for number in range(count)
        ]
        return self.job(
            f"Compile ${{{{ matrix.name }}}}, shard ${{{{ matrix.shard }}}}/{count}",
            [*steps, {"if": "${{ !cancelled() }}", **upload}],
            self._build_permissions(),
            needs=["check"],
            # If a shard fails, the build job compiles its files instead.
            **{"continue-on-error": True, **keys},
        )

    def _build_permissions(self) -> dict[str, str]:
        return {"contents": "read", **({"packages": "write"} if self.cache_is_on_ghcr else {})}

    def _build(self, *, has_shards: bool) -> Job:
        targets = self.plan.targets
        build = self.for_targets(
            "Build",
            self.cache(),
            scripts.CHOOSE_CACHES,
            *([scripts.SHARDS_FROM_FOLDER] if has_shards else []),
            scripts.KEEP_APART,
            scripts.ON_A_TAG,
            self.vbuild("build", '"${flags[@]}"', *self.plan.verify_flags),
            TRUSTED=TRUSTED,
        )
        if_none = "error" if all(target.makes_wheel for target in targets) else "ignore"
        steps = [
            *self.start(whole=True),
            *self.prepare(log_in=self.cache_is_on_ghcr),
            *([self.download("shards-${{ matrix.name }}-*", SHARD_FOLDER)] if has_shards else []),
            build,
            self.upload("wheels", "dist/*.whl", if_none),
            *({**step, "if": "always()", "continue-on-error": True} for step in self._report()),
        ]
        return self.job(
            "Build ${{ matrix.name }}",
            steps,
            self._build_permissions(),
            needs=["check", *(["shards"] if has_shards else [])],
            **self.on_builders(targets),
        )

    def _report(self) -> list[Step]:
        command = self.vbuild("report", common.AS_REPORT, '>>"$GITHUB_STEP_SUMMARY"')
        env = {"TARGETS": "${{ matrix.targets }}"}
        return [
            run_step("Report", scripts.READ_TARGETS, command, env=env),
            self.upload("report", common.REPORT_PAGE, "ignore"),
        ]

    def _gpu_test(self) -> Job:
        plan = self.plan
        command = self.vbuild("test", *plan.test_flags(plan.gpu_tested))
        test = self.for_targets("Test", scripts.KEEP_APART, command, TRUSTED=TRUSTED)
        steps = [
            *self.start(whole=True),
            *self.prepare(log_in=False, new_builder=False),
            self.download_wheels(),
            test,
        ]
        return self.job(
            "Test ${{ matrix.name }} on a GPU",
            steps,
            {"contents": "read"},
            needs=["build"],
            condition=IS_NO_FORK,
            **self.on_builders(plan.gpu_tested, "gpu"),
        )

    def _images(self) -> Job:
        """One job pushes all of a target's images, so that they share their layers."""
        plan, flags = self.plan, '--from-wheels dist --cache-from "$cache" --push --json'
        command = self.vbuild("build", flags, f'>"{IMAGE_RESULTS}/$NAME.json"')
        is_named = plan.images_to_push(plan.pushed) != [("", "")]
        if is_named:
            choice = '${package:+"--package=$package"} ${name:+"--image-name=$name"}'
            result = f'>"{IMAGE_RESULTS}/$NAME-$package-$name.json"'
            command = scripts.FOR_EACH_IMAGE.format(
                command=self.vbuild("build", choice, flags, result)
            )

        def images(targets: list[Target]) -> dict[str, str]:
            words = map("/".join, plan.images_to_push(targets))
            return {"images": " ".join(words)} if is_named else {}

        push = self.for_targets(
            "Push",
            self.cache(),
            scripts.ON_A_TAG,
            f"mkdir -p {IMAGE_RESULTS}",
            command,
            NAME="${{ matrix.name }}",
            **({"IMAGES": "${{ matrix.images }}"} if is_named else {}),
        )
        access = "write" if self.pushes_to_ghcr else "read" if self.cache_is_on_ghcr else ""
        steps = [*self.start(whole=True), *self.prepare(log_in=bool(access))]
        steps += [self.download_wheels(), push]
        if self.plan.joins_images:
            steps.append(self.upload("images", f"{IMAGE_RESULTS}/*.json"))
        return self.job(
            "Push ${{ matrix.name }}",
            steps,
            {"contents": "read", **({"packages": access} if access else {})},
            needs=self.gates,
            condition=IS_TRUSTED,
            **self.on_builders(plan.pushed, more=images),
        )

    def _join(self) -> Job:
        on_ghcr = self.pushes_to_ghcr
        steps = [
            *self.start(),
            *([LOG_IN] if on_ghcr else []),
            self.download("images-*", IMAGE_RESULTS),
            self.command("Join", f"vbuild build --join {IMAGE_RESULTS}"),
        ]
        permissions = {"contents": "read", **({"packages": "write"} if on_ghcr else {})}
        return self.job("Join the images", steps, permissions, needs=["images"])

    def _publish(self) -> Job:
        after = self.own_command("Publish", *self.ci.after, VBUILD_RELEASE_TAG=TAG)
        steps = [*self.start(), *(self.gather() if self.makes_wheels else []), after]
        return self.job(
            "Publish", steps, {"contents": "read"}, needs=self.gates, condition=IS_TRUSTED
        )


def _own_jobs(parts: Parts, existing: Collection[str]) -> dict[str, Job]:
    """Return the jobs of "ci.steps". `existing` names the jobs that vbuild has added already."""
    publishing = ("publish", "release", "pypi")
    phases = {
        WHEELS: parts.gates,
        IMAGES: [name for name in ("images", "join-images") if name in existing],
        PUBLISH: [*parts.gates, *(name for name in publishing if name in existing)],
    }
    return {job_name(own.keys.name): _own_job(parts, own, phases) for own in parts.plan.own_steps}


def _own_job(parts: Parts, own: OwnStep, phases: dict[str, list[str]]) -> Job:
    keys = own.keys
    needs = own.needs(phases)
    # A self-hosted runner must not run the code of a fork's pull request.
    queue = keys.queue or parts.ci.queues.get("x86_64")
    condition = IS_TRUSTED if own.only_when_publishing else IS_NO_FORK if queue else ""
    if PUBLISH in own.follows:
        # On a branch the release jobs are skipped, and by default GitHub then skips every job after
        # them. So the condition lists what must have passed. A job that timed out counts as
        # cancelled, not as failed.
        direct = [name for name in needs if name not in ("release", "pypi")]
        passed = " && ".join(f"needs.{name}.result == 'success'" for name in direct)
        ended = "!cancelled() && !failure() && !contains(needs.*.result, 'cancelled')"
        condition = f"${{{{ {ended} && {passed} && {condition} }}}}"
    more: dict[str, Any] = {"runs-on": queue} if queue else {}
    permissions, steps = {"contents": "read"}, []
    if keys.approve:
        more["environment"], permissions["actions"] = keys.name, "read"
        env = {**TOKEN, "ENVIRONMENT": keys.name}
        # The project's folder is not checked out yet.
        where = {"working-directory": "."}
        steps.append(run_step("Check the approval", scripts.CHECK_APPROVAL, env=env, **where))
    steps += [*parts.start(whole=True), *(parts.gather() if parts.makes_wheels else [])]
    if IMAGES in own.follows and parts.pushes_to_ghcr:
        permissions["packages"] = "write"
        steps.append(LOG_IN)
    env = {"VBUILD_RELEASE_TAG": TAG, "TRUSTED": TRUSTED}
    steps.append(parts.own_command(keys.name, scripts.KEEP_APART, *keys.run, **env))
    return parts.job(keys.name, steps, permissions, needs=needs, condition=condition, **more)


def workflow_warnings(plan: Plan) -> Iterator[str]:
    """Yield what the manifest asks for and GitHub cannot do."""
    ci, where = plan.ci, plan.manifest.source.where
    is_hosted = any(target.arch not in ci.queues for target in plan.targets)
    if is_hosted and ci.timeout_minutes > MOST_HOSTED_MINUTES:
        yield (
            f"{where(('ci', 'timeout_minutes'))}: GitHub ends a job on its own runners after "
            f"{MOST_HOSTED_MINUTES} minutes\n"
            '  For a longer build, set "ci.shards", or name your own runners in "ci.queues".'
        )
    if not ci.install:
        yield (
            "the workflow cannot install vbuild for a pull request from a fork, which gets no "
            'variables\n  Set "ci.install" to the git URL of vbuild.'
        )


def render_workflow(plan: Plan, path: Path) -> str:
    _check_no_expression(plan)
    text = common.as_yaml(_Workflow(plan, path).document())
    # PyYAML cannot write comments, so they are added to the text. These patterns cannot match
    # inside a script, which is indented further.
    for action, pin in catalog.GITHUB_ACTIONS.items():
        for start in ("    - ", "      "):
            line = f"\n{start}uses: {action}@{pin.split()[0]}"
            text = text.replace(line, f"{line} # {pin.split()[1]}")
    for permission, reason in _REASONS.items():
        text = re.sub(rf"(?m)^ {{6}}{permission}$", rf"\g<0> # {reason}", text)
    return re.sub(r"(?m)(?<!jobs:\n)^  [\w-]+:\n    name: ", r"\n\g<0>", text)


def github_matrix(plan: Plan) -> dict[str, Any]:
    groups = common.by_wheel(plan.targets)
    if len(groups) > MOST_JOBS:
        groups = common.by_variant(plan.targets, MOST_JOBS)
    jobs = [
        {
            "name": job[0].name,
            "arguments": shlex.join(plan.selecting(job)),
            "variant": job[0].variant.name,
            "arch": job[0].arch,
            "runner": runners(plan)[job[0].arch],
        }
        for job in groups
    ]
    return {"include": jobs}
