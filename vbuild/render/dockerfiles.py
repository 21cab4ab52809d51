"""Dockerfiles from the templates, with their cache mounts locked."""

import json
import os
import re
import shlex
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from vbuild.dockerfile import check_mounts, inject_locks
from vbuild.errors import InputError, did_you_mean
from vbuild.manifest import Manifest, catalog
from vbuild.plan import Target
from vbuild.project import Project
from vbuild.protocol.matrix import dump_matrix, matrix_key
from vbuild.render import arguments, images, layout, named_files, packages
from vbuild.render.settings import install_settings, target_settings, uses_rust
from vbuild.text import read_text, shown

_PACKAGE = Path(__file__).parent.parent
# Inside the package once installed, beside it in a checkout.
_TEMPLATES = next(p for p in (_PACKAGE / "templates", _PACKAGE.parent / "templates") if p.is_dir())
MOUNTS_FILE = "Dockerfile.mounts"
_EXTENSIBLE = ("base.j2", "Dockerfile.j2", "Dockerfile.cpu.j2")
# BuildKit refuses a line of over 65,535 bytes, and a character takes up to four.
_LONGEST_DEFAULT = 16_000
_BLOCK = re.compile(r"\{%[-+]?\s*block\s+(\w+)")


def render_dockerfile(
    manifest: Manifest,
    project: Project,
    targets: Sequence[Target],
    name: str,
    *,
    secrets: Iterable[str] = (),
    ssh: bool = False,
    compiled: Path | None = None,
    with_matrix: bool = True,
    gpu_test: bool = False,
) -> str:
    """`targets` are all that this file builds, with its default first.

    `secrets` are mounted besides the manifest's own. `ssh` says that an agent is forwarded.
    `compiled` is a folder that keeps compiled templates.
    `vbuild build` sends each target's settings itself, and so needs no matrix of them.
    """
    first = targets[0]
    variants = list({target.family: target.variant for target in targets}.values())
    settings = [variant.settings for variant in variants]
    every_image = [image for variant in variants for image in variant.images.values()]
    matrix = {
        matrix_key(target.name, image.name): target_settings(manifest, project, target, image)
        for target in (targets if with_matrix else ())
        for image in (target.plain_image, *target.images)
    }
    is_local = packages.has_local_requirements(manifest, project)
    abi = first.python_tag
    values: dict[str, object] = {
        **_paths(manifest, project, name),
        "project": project.name,
        "default_target": first.name,
        "defaults": _defaults(manifest, project, targets),
        "matrix": dump_matrix(matrix),
        "gpu_test": gpu_test,
        "builder_image": first.builder_image,
        "runtime_image": first.runtime_image or "scratch",
        "python": first.python,
        "python_folder": f"/opt/python/{abi.removesuffix('t')}-{abi}",
        "cuda_version": first.cuda_version,
        "torch": any(variant.torch for variant in variants),
        "rust": any(uses_rust(project, variant) for variant in variants),
        "rustup_version": catalog.RUSTUP["version"],
        "ssh": ssh
        or any(
            _fetches_by_ssh(manifest, project, t) for t in {t.family: t for t in targets}.values()
        ),
        "system_packages": any(own.system_packages for own in settings),
        "setup": any(own.setup.run for own in settings),
        "setups": named_files.setups(manifest, project),
        "distributions": list(project.keys) if is_local else [],
        "image_configs": images.configs(manifest, project),
        "named_images": len(every_image) > len(variants),
        "image_packages": any(image.system_packages for image in every_image),
        "image_setup": any(image.setup.run for image in every_image),
        "test_command": any(own.test.command for own in settings),
        "build_args": sorted({name for own in settings for name in own.build_args}),
        "secrets": sorted(
            {*secrets, *(id for own in settings for id in own.secrets)} - layout.OWN_SECRETS
        ),
    }
    template = "Dockerfile.j2" if first.variant.cuda else "Dockerfile.cpu.j2"
    text = f"# {layout.NOTICE}\n{_render(manifest, template, values, compiled)}"
    where = f"the rendered {name}"
    try:
        text = inject_locks(text, where)
        check_mounts(text, where)
    except InputError as error:
        number = int(str(error.where).rpartition(":")[2] or 1)
        error.message += f"\n  {number} | " + text.split("\n")[number - 1].strip()
        raise
    return text


def _fetches_by_ssh(manifest: Manifest, project: Project, target: Target) -> bool:
    try:
        every = [
            install_settings(manifest, project, target, image)
            for image in (target.plain_image, *target.images)
        ]
    except InputError:
        # This is an error only for those who select that target.
        return False
    lines = (
        *every[0].build_requires,
        *every[0].test_requires,
        *(line for own in every for line in own.image_requires),
        *project.package_of(target.package).dependencies,
    )
    return any("git+ssh://" in line for line in lines)


def render_mounts() -> str:
    return (_TEMPLATES / MOUNTS_FILE).read_text("utf-8")


def _paths(manifest: Manifest, project: Project, name: str) -> dict[str, object]:
    context = layout.docker_context(manifest, project)
    programs = os.path.relpath(layout.folder(manifest) / layout.PROGRAMS_FILE, context)
    command = ["docker", "buildx", "build", "-f", layout.relative(manifest, name), "-o", "dist"]
    return {
        "plain_command": shlex.join([*command, os.path.relpath(context, manifest.root)]),
        "bake_file": layout.relative(manifest, layout.BAKE_FILE),
        "programs_file": layout.relative(manifest, layout.PROGRAMS_FILE),
        "programs_operands": json.dumps([_copy_source(programs), "/"], ensure_ascii=False),
        "context_prefix": "" if context == project.context else "${VBUILD_CONTEXT}/",
    }


def _defaults(manifest: Manifest, project: Project, targets: Sequence[Target]) -> dict[str, str]:
    """The first target's build arguments, so that a build which passes none gives that target."""
    given = arguments.target_arguments(manifest, project, targets[0])
    # A target that lacks one of the manifest's "build_args" must not inherit it as a default.
    not_everywhere = {
        name
        for name in targets[0].settings.build_args
        if not all(name in target.settings.build_args for target in targets)
    }
    defaults = {name: v for name, v in given.items() if v and name not in not_everywhere}
    defaults.setdefault("FINAL_BASE_IMAGE", "scratch")
    if (context := layout.docker_context(manifest, project)) != project.context:
        defaults["VBUILD_CONTEXT"] = os.path.relpath(project.context, context)
    return defaults


def _declare(name: str, value: str) -> str:
    """An ARG whose default is exactly this text."""
    if not value.isprintable() or len(value) > _LONGEST_DEFAULT:
        return f"# The value of {name} does not fit on a line. The bake file has it.\nARG {name}"
    if re.fullmatch(r"[\w./:@=+-]+", value, re.ASCII):
        return f"ARG {name}={value}"
    return f'ARG {name}="' + re.sub(r'[\\$"]', r"\\\g<0>", value) + '"'


def _escaped(text: str) -> str:
    return re.sub(r"""[\\$'"]""", r"\\\g<0>", text)


def _copy_source(path: str) -> str:
    return _escaped(re.sub(r"[*?[]", r"[\g<0>]", path))


def _copy_operands(path: str, prefix: str = "", to: str | None = None) -> str:
    """COPY's source and destination for one path, which the build then takes letter by letter."""
    destination = _escaped(to or ("/" if path == "." else f"/{path}"))
    return json.dumps([prefix + _copy_source(path), destination], ensure_ascii=False)


def own_templates(manifest: Manifest) -> dict[str, Path]:
    if not (name := manifest.document.render.templates):
        return {}
    key = ("render", "templates")
    folder = manifest.folder(key, name)
    found = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    if not found.keys() & {*_EXTENSIBLE}:
        raise manifest.source.error(
            key, f"{name} has no template", f"Add one of {', '.join(_EXTENSIBLE)}."
        )
    return found


def _render(
    manifest: Manifest, template: str, values: dict[str, object], compiled: Path | None
) -> str:
    own = own_templates(manifest)

    def load(name: str) -> tuple[str, str, None] | None:
        path = own.get(name) or _TEMPLATES / name.removeprefix("vbuild/")
        if name not in own and path not in _TEMPLATES.iterdir():
            return None
        text = read_text(path)
        if name in own and name in _EXTENSIBLE:
            _check_blocks(text, path)
        return text, str(path), None

    environment = SandboxedEnvironment(
        loader=jinja2.FunctionLoader(load),
        bytecode_cache=jinja2.FileSystemBytecodeCache(str(compiled)) if compiled else None,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["copy_operands"] = _copy_operands
    environment.filters["escaped"] = _escaped
    environment.filters["json"] = json.dumps
    environment.globals["cache_id"] = layout.cache_id
    environment.globals["declare"] = _declare
    try:
        return environment.get_template(template).render(values)
    except InputError:
        raise
    # A template can call a string's methods, and so raise whatever those do.
    except Exception as error:
        paths = set(map(str, own.values()))
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in paths]
        if not frames:
            raise
        missing = "there is no template " if isinstance(error, jinja2.TemplateNotFound) else ""
        raise InputError(
            f"{missing}{(str(error) or repr(error)).splitlines()[0]}",
            where=f"{shown(Path(frames[-1].filename))}:{frames[-1].lineno}",
            hint='A template starts with {% extends "vbuild/base.j2" %}, and then fills blocks.',
        ) from error


def _check_blocks(text: str, path: Path) -> None:
    """Jinja passes over a block that the parent lacks, so a typo would go unnoticed."""
    known = _BLOCK.findall((_TEMPLATES / "base.j2").read_text("utf-8"))
    for block in _BLOCK.finditer(text) if "extends" in text else ():
        if block[1] not in known:
            raise InputError(
                f'there is no block "{block[1]}"',
                where=f"{shown(path)}:{text.count(chr(10), 0, block.start()) + 1}",
                hint=did_you_mean(block[1], known) or f"The blocks are: {', '.join(known)}.",
            )
