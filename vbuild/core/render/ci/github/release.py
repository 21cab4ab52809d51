"""The jobs that run on a tag: a GitHub Release, the package index on Pages, and PyPI."""

import shlex

from vbuild.core.render.ci.github import scripts
from vbuild.core.render.ci.github.parts import IS_RELEASE, TOKEN, Job, Parts, run_step, use


def release_jobs(parts: Parts) -> dict[str, Job]:
    index = {"index": _index(parts), "pages": _pages(parts)} if parts.ci.pages else {}
    return {"release": _release(parts), **index, "pypi": _pypi(parts)}


def _keep_for_pypi(parts: Parts) -> list[str]:
    """Return the commands that delete the wheels that are not for PyPI.

    The label is not enough to tell: a pure package has none, whether or not it is meant for PyPI.
    """
    if (names := parts.plan.for_pypi) is None:
        return [scripts.DROP_LABELLED]
    others = " ".join(f"! -iname '{name.replace('-', '[._]')}-*'" for name in names)
    return [scripts.DROP_LABELLED, f"find dist -name '*.whl' {others} -delete"]


def _release(parts: Parts) -> Job:
    env = {**TOKEN, "GH_REPO": "${{ github.repository }}"}
    steps = [
        *parts.gather(scripts.WRITE_METADATA),
        run_step(
            "Make the release",
            scripts.RELEASE,
            *_keep_for_pypi(parts),
            scripts.SAY_IF_WHEELS,
            env=env,
            id="release",
        ),
    ]
    return parts.job(
        "Release",
        steps,
        {"contents": "write"},
        needs=parts.gates,
        condition=IS_RELEASE,
        outputs={"pypi": "${{ steps.release.outputs.pypi }}"},
    )


def _index(parts: Parts) -> Job:
    flags = "".join(f"{shlex.quote(word)} " for word in parts.plan.flags())
    steps = [
        *parts.start(),
        *parts.gather(scripts.WRITE_METADATA),
        run_step("Add the release", scripts.UPDATE_INDEX.format(flags=flags), env=TOKEN),
        use("actions/upload-pages-artifact", path="${{ runner.temp }}/site"),
    ]
    return parts.job(
        "Update the index",
        steps,
        {"contents": "write"},
        needs=["release"],
        concurrency={"group": "package-index", "cancel-in-progress": False},
    )


def _pages(parts: Parts) -> Job:
    return parts.job(
        "Deploy the index",
        [use("actions/deploy-pages")],
        {"pages": "write", "id-token": "write"},
        needs=["index"],
        environment="github-pages",
    )


def _pypi(parts: Parts) -> Job:
    steps = [
        *parts.gather(*_keep_for_pypi(parts)),
        use("pypa/gh-action-pypi-publish", packages_dir=parts.path("dist"), skip_existing=True),
    ]
    return parts.job(
        "Publish on PyPI",
        steps,
        {"id-token": "write"},
        needs=["release"],
        condition="needs.release.outputs.pypi == 'true'",
        environment="pypi",
    )
