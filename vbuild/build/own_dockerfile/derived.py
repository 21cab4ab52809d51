"""Base images whose names a Dockerfile makes from other arguments, such as UBUNTU_VERSION.

vbuild passes both images by name. That would overrule the Dockerfile's own default, and a change
to the argument that it is made from would do nothing.
"""

from collections.abc import Collection, Iterator, Mapping

from vbuild.build.run import Run
from vbuild.dockerfile.nodes import Dockerfile
from vbuild.dockerfile.variables import global_values
from vbuild.render.arguments import IMAGE_ARGUMENTS


def derived_images(
    run: Run,
    file: Dockerfile,
    ours: Mapping[str, str],
    manifests: Mapping[str, str],
    from_catalog: Collection[str],
) -> Iterator[tuple[str, str]]:
    """Each image argument whose value is to change, with the new one.

    `ours` are the target's arguments, and `manifests` its "build_args". `from_catalog` are the
    image arguments for which the manifest names no image.
    """
    for name, value in ours.items():
        if name.upper() not in IMAGE_ARGUMENTS or name in manifests or name in run.build_args:
            continue
        rest = {other: text for other, text in ours.items() if other != name}
        plain, written, wanted = (
            global_values(file, {**rest, **given}).get(name, "")
            for given in ({}, manifests, {**manifests, **run.build_args})
        )
        image = value.partition("@")[0]
        if wanted in (image, "") or "$" in wanted or wanted == written == plain:
            continue
        if name.upper() in from_catalog or image in (plain, written):
            digest = run.manifest.document.digests.get(wanted)
            yield name, f"{wanted}@{digest}" if digest and "@" not in wanted else wanted
        elif wanted != written:
            run.warn(
                f"{name} stays {value}, which the manifest names, though --build-arg would make "
                f"it {wanted}\n  To change it, add --build-arg {name}=IMAGE."
            )
