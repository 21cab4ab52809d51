"""The settings for an install: a manifest's own target, that manifest adapted, or derived ones."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vbuild.commands.init.flags import Asked
from vbuild.commands.init.infer import Findings, Projects, infer
from vbuild.commands.init.variants import allows, torch_choice
from vbuild.commands.install.choice import Choice, Chooser, Needs
from vbuild.commands.install.same_torch import index_of
from vbuild.common.wheelcheck.policy import policy_names
from vbuild.core.errors import InputError
from vbuild.core.jobs.options import Options
from vbuild.core.manifest import FILE_NAME, Manifest, catalog, from_source, load_manifest, places_in
from vbuild.core.manifest.source import parse_source, read_source
from vbuild.core.manifest.values import release_of
from vbuild.core.plan import Target, all_targets, default_variant, wheel_maker
from vbuild.core.text import shown

DERIVED = "derived from its files, as by `vbuild init`"
_USUAL_POLICY = "2_28"
# These choose among a manifest's targets, or describe what an install does not make.
_NOT_ADAPTED = ("cuda", "cpu", "variants", "default", "exclude", "profiles", "image", "images")
_OF_THE_TARGET = ("python", "cpu_archs", "targets", "image", "images")
_OF_THE_TOOLCHAIN = ("builder_image", "runtime_image", "cuda")


@dataclass(frozen=True)
class Plan:
    manifest: Manifest
    target: Target
    """The target whose wheel is installed."""
    origin: str
    """Where the settings come from, in words."""
    findings: Findings = field(default_factory=list)


def own_manifest(folder: Path, top: Path | None = None) -> tuple[Manifest, str | None] | None:
    """Return the manifest that builds a folder, and the folder's key in its "packages".

    The search goes up to `top`. Other programs have a versions.json too, without "format".
    """
    above = [one for one in (folder, *folder.parents) if not top or one.is_relative_to(top)]
    for path in (path for one in above for path in places_in(one) if path.is_file()):
        data = None
        try:
            data = read_source(path).data
        except InputError:
            if b'"format"' in path.read_bytes():
                raise
        if isinstance(data, dict) and "format" in data:
            manifest = load_manifest(path)
            if keys := keys_of(manifest, folder):
                return manifest, keys[0]
    return None


def keys_of(manifest: Manifest, folder: Path) -> list[str | None]:
    """Return the packages in a folder that vbuild's own Dockerfiles build. None is the main one."""
    document = manifest.document
    folders = {key: entry.package_dir for key, entry in document.packages.items()}
    named = [(None, document.package_dir or document.context), *folders.items(), (None, ".")]
    built = {v.package for v in manifest.variants if not v.settings.dockerfile}
    return [
        k for k, own in named if k in built and own and manifest.resolve(own).resolve() == folder
    ]


def from_manifest(
    manifest: Manifest, key: str | None, needs_cmake: bool, chooser: Chooser, options: Options
) -> Iterator[Plan]:
    """Yield the plans in order of preference. Only the manifest's own targets match CI's caches."""
    env, default = chooser.env, default_variant(manifest)
    every = [target for target in all_targets(manifest) if not target.settings.dockerfile]
    own = sorted((t for t in every if t.package == key), key=lambda t: t.variant.stem != default)
    on_torch = any(target.variant.torch for target in own)
    has_cuda = any(target.variant.cuda for target in own)
    has_gpu = chooser.gpus or chooser.cuda or (on_torch and env.torch and env.torch.cuda)
    # Where there is a GPU, a CPU variant is no fit. Without one, it is the best.
    wants_cuda = has_cuda and has_gpu and not chooser.cpu
    is_cpu_torch = on_torch and env.torch and not env.torch.cuda
    for target in sorted(own, key=lambda target: bool(target.variant.cuda)):
        is_kind = target.variant.cuda or not wants_cuda or is_cpu_torch
        if is_kind and _serves_python(target, every, env.version) and chooser.fits(target):
            yield Plan(manifest, target, f"the target {target.name} of {shown(manifest.path)}")
            break

    release = next((target.variant.release for target in own if target.variant.cuda), None)
    only_cpu = not has_gpu and not chooser.gpu_archs and any(not t.variant.cuda for t in own)
    choice = chooser.choose(Needs(has_cuda and not only_cpu, on_torch, needs_cmake, release))
    wanted = choice.cuda and release_of(choice.cuda)
    base = min(
        own, key=lambda t: (t.variant.release != wanted, bool(t.variant.cuda) != bool(wanted))
    )
    yield _adapted(manifest, base, every, choice, chooser, options)


def _serves_python(target: Target, every: list[Target], python: str) -> bool:
    if target.python == python:
        return True
    # An abi3 wheel serves newer Pythons, but each Python has a torch of its own to compare.
    if not target.abi or target.variant.torch or wheel_maker(target, every) is not target:
        return False
    return not python.endswith("t") and int(target.python[2:].rstrip("t")) < int(python[2:])


def _adapted(
    manifest: Manifest,
    base: Target,
    every: list[Target],
    choice: Choice,
    chooser: Chooser,
    options: Options,
) -> Plan:
    """Return a plan with one variant, which is that of `base` as far as the choice allows."""
    source, variant = manifest.source, base.variant
    data = {name: value for name, value in source.data.items() if name not in _NOT_ADAPTED}
    entry: dict[str, Any] = source.data
    for part in variant.key:
        entry = entry[str(part)]
    is_same = variant.release == (choice.cuda and release_of(choice.cuda))
    entry = _without(entry, "cuda", *_OF_THE_TARGET, *(() if is_same else _OF_THE_TOOLCHAIN))
    if bool(variant.cuda) != bool(choice.cuda):
        entry = {}
    group = {target.package: target for target in every if target.group == base.group}
    data["packages"] = {
        key: _without(own, *_OF_THE_TARGET, *(["gpu_archs"] if key == base.package else ()))
        for key, own in data.get("packages", {}).items()
        if key in group
    }
    # A list of torch versions has become the one that the variant was made for.
    for key, target in group.items():
        own = data["packages"][key] if key else entry
        own["torch"] = target.variant.torch
        if target.variant.torch and (torch := chooser.env.torch):
            index = index_of(torch, options, target.settings)
            own |= {"torch": torch.version.partition("+")[0], "torch_index_url": index}
    if not manifest.has_main:
        entry["torch"] = None
    if choice.cuda and not variant.cuda:
        entry["wheel"] = {"device_code": "optional"}
    if is_same and not chooser.cuda:
        choice = replace(choice, cuda=variant.cuda)
    _put_variant(data, entry, choice, chooser, base.settings.manylinux)
    adapted = from_source(replace(source, data=data), manifest.path)
    target = next(one for one in all_targets(adapted) if one.package == base.package)
    facts = ((t.name, t.variant.torch, t.settings.manylinux) for t in (base, target))
    uses_lock = len(set(facts)) == 1
    origin = f"{shown(manifest.path)}, adapted, because none of its targets fits"
    origin += ". Its lock does not apply" if manifest.lock and not uses_lock else ""
    return Plan(replace(adapted, is_as_written=False, uses_lock=uses_lock), target, origin)


def _without(entry: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in entry.items() if name not in names}


def _put_variant(
    data: dict[str, Any], entry: dict[str, Any], choice: Choice, chooser: Chooser, policy: str
) -> None:
    """Make `entry` the manifest's only variant, for the environment and the choice."""
    env = chooser.env
    entry |= {"python": [env.version], "cpu_archs": [env.arch]}
    entry.pop("gpu_archs", None)
    entry |= {"gpu_archs": list(choice.gpu_archs)} if choice.gpu_archs else {}
    if not env.has_policy(policy):
        older = [name for name in policy_names() if env.has_policy(name)]
        if not (older and (chooser.builder_image or env.has_policy(_USUAL_POLICY))):
            raise InputError(
                f"{env.describe()} is too old for the builder images, which have glibc 2.28",
                hint="Name an older manylinux image with --builder-image.",
            )
        entry["manylinux"] = _USUAL_POLICY if env.has_policy(_USUAL_POLICY) else older[-1]
        for level in (data, entry):
            level.pop("builder_image", None)
    if chooser.builder_image:
        entry["builder_image"] = chooser.builder_image
    data |= {"cuda": {choice.cuda: entry}} if choice.cuda else {"cpu": entry}


def derived(projects: Projects, chooser: Chooser, options: Options) -> Plan:
    """Return what `vbuild init` would write for this environment."""
    env, every = chooser.env, projects.every
    if not allows(every[0].pythons, env.version):
        message = f"it requires Python {every[0].pythons}, and the environment has {env.version}"
        raise InputError(message, hint="Use another environment, or another release.")
    on_torch = any(own.uses_torch for own in every)
    torch = env.torch if on_torch else None
    index = torch and index_of(torch, options, None)
    asked = Asked(python=[env.version], torch=[torch.version.partition("+")[0]] if torch else [])
    release = None
    if on_torch and not torch:
        release = torch_choice(every, asked, asked.python, env.arch).default_cudas()[0]
    has_cuda = any("CUDA" in own.languages for own in every)
    uses_cmake = any(own.package.uses_cmake for own in every)
    choice = chooser.choose(Needs(has_cuda, on_torch, uses_cmake, release))

    # `init` knows only the catalog's releases. What it writes for one holds for the others.
    known = catalog.CUDA.get(release_of(choice.cuda or ""))
    cudas = [known.release if known and known.has_builder else "12.9"] if choice.cuda else []
    findings: Findings = []
    data = infer(
        projects, replace(asked, cuda=cudas, cpu=not cudas, gpu_archs=choice.gpu_archs), findings
    )
    entry = data.pop("cuda")[cudas[0]] if cudas else data.pop("cpu")
    entry = _without(entry, *_OF_THE_TOOLCHAIN) | ({"torch_index_url": index} if index else {})
    if cudas and not has_cuda:
        data["wheel"]["device_code"] = "optional"
    _put_variant(data, entry, choice, chooser, data["manylinux"])
    source = parse_source(json.dumps(data, indent=1), "the derived settings")
    manifest = from_source(source, projects.root / FILE_NAME)
    key = next(iter(projects.sources), None)
    target = next(target for target in all_targets(manifest) if target.package == key)
    # The other findings are in the choice, or are advice on a file that is not written.
    doubts = [row for row in findings if row[0] in ("check", "warning") and "cibuild" not in row[1]]
    manifest = replace(manifest, root=projects.root, is_as_written=False, uses_lock=False)
    return Plan(manifest, target, DERIVED, doubts)
