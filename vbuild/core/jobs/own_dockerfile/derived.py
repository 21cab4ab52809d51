"""Find base images whose names a Dockerfile derives from arguments such as UBUNTU_VERSION.

vbuild passes both base images as build arguments. That overrides the Dockerfile's default, so
without this module a change to UBUNTU_VERSION would have no effect.
"""

from collections.abc import Iterator, Mapping

from vbuild.core.dockerfile.nodes import Dockerfile
from vbuild.core.dockerfile.variables import global_values
from vbuild.core.jobs.run import Run
from vbuild.core.render.arguments import IMAGE_ARGUMENTS


def derived_images(
    run: Run,
    file: Dockerfile,
    ours: Mapping[str, str],
    written: Mapping[str, str],
    asked: Mapping[str, str],
    *,
    runtime_is_named: bool,
) -> Iterator[tuple[str, str]]:
    """Yield the name and the new value of each base image argument that must change.

    `ours` holds the arguments that vbuild passes for the target, `written` the target's
    "build_args", and `asked` the arguments from the command line and the image's settings.
    `runtime_is_named` is false if the runtime image comes from the catalog.
    """
    for name, value in ours.items():
        if name.upper() not in IMAGE_ARGUMENTS or name in written or name in asked:
            continue
        rest = {other: text for other, text in ours.items() if other != name}
        plain, before, wanted, probed = (
            global_values(file, {**rest, **given}).get(name, "")
            for given in (
                {},
                written,
                {**written, **asked},
                {**written, **dict.fromkeys(asked, "?")},
            )
        )
        image, follows_asked = value.partition("@")[0], probed != wanted
        if wanted in (image, "") or "$" in wanted:
            continue
        is_ours = name.upper() == "FINAL_BASE_IMAGE" and not runtime_is_named
        is_made_so = image == before or (image == plain and (follows_asked or not is_ours))
        if is_made_so or (is_ours and follows_asked):
            digest = run.manifest.document.digests.get(wanted)
            yield name, f"{wanted}@{digest}" if digest and "@" not in wanted else wanted
        elif follows_asked:
            run.warn_once(
                f"{name} stays {value}, though the Dockerfile would now make it {wanted}\n"
                f"  To change it, add --build-arg {name}=IMAGE."
            )
