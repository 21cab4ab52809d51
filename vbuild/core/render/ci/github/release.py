"""The jobs of a release: its check, a GitHub Release with the package index on Pages, and PyPI.

Each job that publishes checks the release again first, because another run may have come between.
So any of them can also be run a second time.
"""

import shlex

from vbuild.core.pypi import is_for_pypi
from vbuild.core.render.ci.github import scripts
from vbuild.core.render.ci.github.parts import IS_RELEASE, TOKEN, Job, Parts, Step, run_step, use

_GH = {**TOKEN, "GH_REPO": "${{ github.repository }}"}


def check_job(parts: Parts) -> Job:
    pages = {"pages": "read"} if parts.ci.pages else {}
    steps = _check(parts, on_github=True)
    return parts.job("Check the release", steps, {"contents": "read", **pages}, needs=["build"])


def release_jobs(parts: Parts) -> dict[str, Job]:
    has_wheels = any(is_for_pypi(parts.plan.manifest, target) for target in parts.plan.targets)
    return {"release": _release(parts), **({"pypi": _pypi(parts)} if has_wheels else {})}


def _flags(parts: Parts) -> str:
    return "".join(f"{shlex.quote(word)} " for word in parts.plan.flags())


def _check(parts: Parts, *more: str, on_github: bool) -> list[Step]:
    lines, flags = [scripts.TAG_OR_PREVIEW], ['"${flags[@]}"', *more]
    if on_github:
        flags.append('--github "$GITHUB_REPOSITORY"')
    if on_github and parts.ci.pages:
        lines += [scripts.SITE, scripts.FETCH_SITE]
        flags.append('--index-dir "$RUNNER_TEMP/site/whl"')
    command = f'vbuild release "$RUNNER_TEMP/wheels" {_flags(parts)}{" ".join(flags)}'
    env = {**(TOKEN if on_github else {}), **parts.secrets_of_vbuild()}
    check = run_step("Check the release", *lines, command, env=env)
    return [*parts.start(), parts.download_every_wheel(), check]


def _one_at_a_time(group: str) -> dict[str, str]:
    """Without `queue`, a third run would cancel the one that waits, and lose its release."""
    return {"group": group, "queue": "max"}


def _release(parts: Parts) -> Job:
    steps = _check(parts, "--out-dir dist", on_github=True)
    steps.append(run_step("Make the GitHub Release", scripts.RELEASE, env=_GH))
    permissions = {"contents": "write"}
    if parts.ci.pages:
        update = scripts.UPDATE_INDEX.format(flags=_flags(parts))
        steps.append(
            run_step("Add it to the index", scripts.SITE, update, scripts.SERVE_INDEX, env=TOKEN)
        )
        permissions["pages"] = "write"
    return parts.job(
        "Release",
        steps,
        permissions,
        needs=parts.gates,
        condition=IS_RELEASE,
        concurrency=_one_at_a_time("package-index"),
    )


def _pypi(parts: Parts) -> Job:
    """This comes last, because it alone cannot be taken back."""
    upload = use("pypa/gh-action-pypi-publish", packages_dir=parts.path("dist/pypi"))
    steps = [
        *_check(parts, "--out-dir dist", on_github=False),
        run_step("See if PyPI lacks any file", scripts.SAY_IF_NEW_FILES, id="files"),
        {"if": "steps.files.outputs.upload == 'true'", **upload},
    ]
    return parts.job(
        "Publish on PyPI",
        steps,
        {"contents": "read", "id-token": "write"},
        needs=["release"],
        environment="pypi",
        concurrency=_one_at_a_time(f"pypi-{parts.plan.project}"),
    )
