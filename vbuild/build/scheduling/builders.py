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
    """Targets that no builder runs natively are left out, unless the user `named` them."""
    chosen: dict[str, Builder] = {}
    lacking = []
    for arch, platform in dict.fromkeys((target.arch, target.platform) for target in targets):
        native = [builder for builder in builders if builder.platforms[0].startswith(platform)]
        emulating = [builder for builder in builders if named and platform in builder.platforms]
        if not native and emulating:
            warn(
                f"{arch} is emulated on the builder {emulating[0].name}, which is many times slower"
            )
        if native or emulating:
            chosen[arch] = (native or emulating)[0]
        else:
            lacking.append(arch)
    if lacking and (named or not chosen):
        raise EngineError(
            f"there is no builder for {' or '.join(lacking)}",
            hint="Name one on such a machine with --builder. `docker buildx ls` lists yours.",
        )
    return [(target, chosen[target.arch]) for target in targets if target.arch in chosen]
