"""Give each target a builder, and fail early if that lacks a feature which the run needs."""

from collections.abc import Callable, Sequence

from vbuild.core.engine import images
from vbuild.core.engine.builder import USE_CONTAINERD, Builder
from vbuild.core.errors import EngineError
from vbuild.core.jobs.run import Run
from vbuild.core.plan import Target

_OFF = ("false", "0", "disabled=true")


def assign_builders(
    targets: Sequence[Target],
    builders: Sequence[Builder],
    *,
    named: bool,
    warn: Callable[[str], None],
) -> list[tuple[Target, Builder]]:
    """Pair each target with a builder, leaving out those that no builder runs natively.

    Such targets are emulated instead if the user `named` them, or if no target would be left.
    """
    platforms = {target.arch: target.platform for target in targets}
    chosen = {
        arch: native[0]
        for arch, platform in platforms.items()
        if (native := [b for b in builders if b.platforms[0].startswith(platform)])
    }
    for arch, platform in platforms.items() if named or not chosen else ():
        if arch not in chosen and (able := [b for b in builders if platform in b.platforms]):
            warn(f"{arch} is emulated on the builder {able[0].name}, which is many times slower")
            chosen[arch] = able[0]
    lacking = [arch for arch in platforms if arch not in chosen]
    if lacking and (named or not chosen):
        raise EngineError(
            f"there is no builder for {' or '.join(lacking)}",
            hint="Name one on such a machine with --builder. `docker buildx ls` lists yours. To "
            "emulate, which is many times slower, install QEMU's binfmt handlers and run "
            '`vbuild doctor`. Or add this machine\'s architecture to "cpu_archs".',
        )
    return [(target, chosen[target.arch]) for target in targets if target.arch in chosen]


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
