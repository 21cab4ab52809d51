"""Fail before anything is compiled if a target needs a feature that its builder lacks."""

from collections.abc import Sequence

from vbuild.build.run import Run
from vbuild.engine import images
from vbuild.engine.builder import USE_CONTAINERD, Builder
from vbuild.errors import EngineError
from vbuild.plan import Target

_OFF = ("false", "0", "disabled=true")


def check_abilities(run: Run, assigned: Sequence[tuple[Target, Builder]]) -> None:
    for builder in {b.identity: b for target, b in assigned if run.images_of(target)}.values():
        _check_images(run, builder)
    exports_layers = run.options.cache_to and not run.options.shard
    if exports_layers and any(builder.has_classic_store for _, builder in assigned):
        run.warn(
            "Docker's classic image store exports no layers, so --cache-to gets only the compiler "
            f"caches\n  {USE_CONTAINERD}"
        )


def _check_images(run: Run, builder: Builder) -> None:
    given = {"--sbom": run.options.sbom, "--provenance": run.options.provenance}
    flags = " and ".join(
        name for name, value in given.items() if value and value.lower() not in _OFF
    )
    if builder.has_classic_store and flags:
        raise EngineError(
            f"the builder {builder.name} has Docker's classic image store, which cannot hold the "
            f"attestations of {flags}",
            hint=f"{USE_CONTAINERD} Such a builder needs --push too.",
        )
    if builder.is_engine or run.options.push:
        return
    store = images.store_of(builder.docker)
    if not store:
        raise EngineError(
            f"no local engine answers, so the image from the builder {builder.name} has nowhere "
            "to go",
            hint="Add --push, which needs no engine here, or start Docker.",
        )
    if store == "classic" and flags:
        raise EngineError(
            f"the attestations of {flags} cannot be loaded from the builder {builder.name} into "
            "the local engine, which has the classic image store",
            hint="Add --push, or turn on the engine's containerd image store.",
        )
