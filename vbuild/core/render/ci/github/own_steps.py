"""Renders the project's own steps, from "ci.steps", as GitHub jobs."""

from collections.abc import Collection
from typing import Any

from vbuild.core.manifest.steps import IMAGES, PUBLISH, WHEELS, job_name
from vbuild.core.render.ci.common import UNTRUSTED_SCOPE, OwnStep
from vbuild.core.render.ci.github import scripts
from vbuild.core.render.ci.github.parts import (
    IS_NO_FORK,
    IS_TRUSTED,
    TAG,
    TOKEN,
    Job,
    Parts,
    run_step,
)


def own_jobs(parts: Parts, existing: Collection[str]) -> dict[str, Job]:
    """Return the jobs of "ci.steps". `existing` names the jobs that vbuild has added already."""
    phases = {
        WHEELS: parts.gates,
        IMAGES: [name for name in ("images", "join-images") if name in existing],
        PUBLISH: [
            *parts.gates,
            *(n for n in ("publish", "release", "pages", "pypi") if n in existing),
        ],
    }
    return {job_name(own.keys.name): _job(parts, own, phases) for own in parts.plan.own_steps}


def _job(parts: Parts, own: OwnStep, phases: dict[str, list[str]]) -> Job:
    keys = own.keys
    listed = (need for name in keys.after for need in phases.get(name, [job_name(name)]))
    needs = list(dict.fromkeys(listed))
    # A self-hosted runner must not run the code of a fork's pull request.
    queue = keys.queue or parts.ci.queues.get("x86_64")
    condition = IS_TRUSTED if own.only_when_publishing else IS_NO_FORK if queue else ""
    if PUBLISH in own.follows:
        # On a branch the release jobs are skipped, and by default GitHub then skips every job after
        # them. So the condition lists what must have passed. A job that timed out counts as
        # cancelled, not as failed.
        direct = [name for name in needs if name not in ("release", "pages", "pypi")]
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
        steps.append(run_step("Log in to ghcr.io", scripts.LOG_IN, env=TOKEN))
    apart = scripts.KEEP_APART.format(scope=UNTRUSTED_SCOPE)
    trusted = f"${{{{ {IS_TRUSTED} }}}}"
    steps.append(
        parts.command(keys.name, apart, *keys.run, VBUILD_RELEASE_TAG=TAG, TRUSTED=trusted)
    )
    return parts.job(keys.name, steps, permissions, needs=needs, condition=condition, **more)
