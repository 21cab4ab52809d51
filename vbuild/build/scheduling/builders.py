"""Which builder each target goes to."""

from collections.abc import Callable, Sequence

from vbuild.engine.builder import Builder
from vbuild.errors import EngineError
from vbuild.plan import Target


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
