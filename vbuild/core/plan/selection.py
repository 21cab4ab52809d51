"""Select targets from the names and flags on a command line."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from vbuild.core.errors import InputError, did_you_mean
from vbuild.core.manifest import Manifest, values
from vbuild.core.plan.matrix import all_targets
from vbuild.core.plan.target import Target


@dataclass(frozen=True)
class Selection:
    names: Sequence[str] = ()
    cuda: Sequence[str] = ()
    cpu: bool = False
    variant: Sequence[str] = ()
    all: bool = False
    python: Sequence[str] = ()
    torch: Sequence[str] = ()
    arch: Sequence[str] = ()
    package: Sequence[str] = ()


def select(manifest: Manifest, selection: Selection) -> list[Target]:
    targets = all_targets(manifest)
    if manifest.profile:
        targets = _of_profile(manifest, targets, manifest.profile)
    targets = _choose_variants(manifest, targets, selection)
    targets = _narrow(targets, "--python", selection.python, values.python_version, "python")
    targets = _narrow(targets, "--arch", selection.arch, values.cpu_arch, "arch")
    # A package that does not build against torch is selected whenever its variant is.
    with_torch = _narrow(targets, "--torch", selection.torch, values.release_of, "variant.torch")
    groups = {target.group for target in with_torch}
    targets = [target for target in targets if target.group in groups]
    targets = _of_packages(manifest, targets, selection.package)
    for target in targets:
        if error := manifest.flag_errors.get(target.variant.prefix + target.variant.name):
            raise error
    return targets


def _of_profile(manifest: Manifest, targets: list[Target], profile: str) -> list[Target]:
    try:
        globs = manifest.document.profiles[profile].targets or ["*"]
        names = {target.name for glob in globs for target in _named(targets, glob)}
    except InputError as error:
        error.where = manifest.source.where(("profiles", profile, "targets"))
        raise
    return [target for target in targets if target.name in names]


def _of_packages(manifest: Manifest, targets: list[Target], names: Sequence[str]) -> list[Target]:
    known = manifest.document.packages
    for name in names:
        if name not in known:
            there = f"There is: {', '.join(known)}. " if known else ""
            hint = f"{there}The main package is built when --package is left out."
            raise InputError(f'--package {name} is not a key of "packages"', hint=hint)
        if not any(target.package == name for target in targets):
            hint = f"`vbuild list --all --package {name}` shows its targets."
            raise InputError(f"the package {name} has none of the selected targets", hint=hint)
    return [target for target in targets if not names or target.package in names]


def _cuda_release(text: str) -> str:
    return values.release_of(values.cuda_version(text))


def _narrow(
    targets: list[Target], flag: str, asked: Sequence[str], normal: Callable[[str], str], field: str
) -> list[Target]:
    """Keep the targets whose `field` has one of the values that a flag asks for."""
    if not asked:
        return targets
    value_of = attrgetter(field)
    there = {value_of(t): normal(value_of(t)) for t in targets if value_of(t)}
    wanted = set()
    for text in asked:
        try:
            value = normal(text)
        except ValueError:
            value = None
        if value not in there.values():
            raise InputError(
                f"{flag} {text} matches no target",
                hint=f"There is: {', '.join(there) or 'none'}. `vbuild list --all` shows all.",
            )
        wanted.add(value)
    return [target for target in targets if there.get(value_of(target)) in wanted]


def _choose_variants(manifest: Manifest, targets: list[Target], asked: Selection) -> list[Target]:
    default = default_variant(manifest)
    chosen = [target for glob in asked.names for target in _named(targets, glob)]
    for text in asked.cuda:
        own = _narrow(targets, "--cuda", [text], _cuda_release, "variant.release")
        chosen += [target for target in own if not target.variant.has_own_name] or own
    if asked.cpu:
        if not (cpu := [target for target in targets if target.variant.stem == "cpu"]):
            hint = 'Add "cpu": {} to the manifest, or choose with --variant.'
            raise InputError("--cpu matches no target", hint=hint)
        chosen += cpu
    for name in asked.variant:
        if not (own := [t for t in targets if name in (t.variant.name, t.variant.stem)]):
            there = dict.fromkeys(target.variant.name for target in targets)
            raise InputError(
                f"--variant {name} matches no target",
                hint=did_you_mean(name, there) or f"There is: {', '.join(there)}.",
            )
        chosen += own
    # A profile has chosen its targets, so the default variant does not apply.
    if asked.all or (manifest.profile and not chosen):
        return targets
    names = {target.name for target in chosen}
    return [t for t in targets if (t.name in names if names else t.variant.stem == default)]


def _named(targets: list[Target], glob: str) -> list[Target]:
    found = [t for t in targets if t.matches(glob)]
    if not found:
        hint = did_you_mean(glob, (target.name for target in targets))
        if any(target.package == glob for target in targets):
            hint = f"Did you mean --package {glob}?"
        raise InputError(f'no target matches "{glob}"', hint=hint or "See `vbuild list --all`.")
    return found


def default_variant(manifest: Manifest) -> str:
    """Return the stem of the default variant.

    That is the manifest's "default", or else the newest CUDA release, or CPU, or the first variant.
    """
    variants = [target.variant for target in all_targets(manifest)]
    plain = {v.release or "cpu": v.stem for v in variants if not v.has_own_name}
    there = {**plain, **{v.stem: v.stem for v in variants if v.has_own_name}}
    if (named := manifest.document.default) is None:
        newest = max(plain.values(), key=lambda stem: (stem != "cpu", stem), default=None)
        return newest or variants[0].stem
    try:
        return there[named if named in there else _cuda_release(named)]
    except (KeyError, ValueError):
        raise manifest.source.error(
            ("default",), f'"{named}" is not a variant', f"Use one of: {', '.join(there)}."
        ) from None
