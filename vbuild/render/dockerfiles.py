"""Dockerfiles from the templates, with their cache mounts locked."""

import json
import re
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from vbuild.dockerfile import check_mounts, inject_locks
from vbuild.errors import InputError, did_you_mean
from vbuild.manifest import Manifest
from vbuild.plan import Target, default_toolchain
from vbuild.project import Project
from vbuild.render import arguments, images, layout
from vbuild.text import read_text, shown

_PACKAGE = Path(__file__).parent.parent
# Inside the package once installed, beside it in a checkout.
_TEMPLATES = next(p for p in (_PACKAGE / "templates", _PACKAGE.parent / "templates") if p.is_dir())
MOUNTS_FILE = "Dockerfile.mounts"
_EXTENSIBLE = ("base.j2", "Dockerfile.j2", "Dockerfile.cpu.j2")
_BLOCK = re.compile(r"\{%[-+]?\s*block\s+(\w+)")


def dockerfile_name(target: Target) -> str:
    return "Dockerfile" if target.variant.cuda else "Dockerfile.cpu"


def render_dockerfile(
    manifest: Manifest,
    project: Project,
    targets: Sequence[Target],
    name: str,
    secrets: Iterable[str] = (),
    compiled: Path | None = None,
) -> str:
    """`targets` are all of the manifest's, and `secrets` are mounted besides its own.

    `compiled` is a folder in which compiled templates are kept.
    """
    default = default_toolchain(manifest)
    targets = [target for target in targets if dockerfile_name(target) == name]
    first = next((t for t in targets if t.variant.toolchain == default), targets[0])
    variants = list({target.variant.name: target.variant for target in targets}.values())
    settings = [variant.settings for variant in variants]
    values: dict[str, object] = {
        "project": project.name,
        "bake_file": layout.relative(manifest, layout.BAKE_FILE),
        "steps_dir": layout.relative(manifest, layout.STEPS_DIR),
        "builder_image": first.builder_image,
        "runtime_image": first.runtime_image or "scratch",
        "python": first.python,
        "cuda_version": first.cuda_version,
        "torch": any(variant.torch for variant in variants),
        "rust": any(arguments.uses_rust(project, variant) for variant in variants),
        "system_packages": any(own.system_packages for own in settings),
        "setup": any(own.setup.run for own in settings),
        "setups": arguments.setups(manifest, project),
        "image_configs": images.configs(manifest),
        "test_command": any(own.test.command for own in settings),
        "build_args": sorted({name for own in settings for name in own.build_args}),
        "secrets": sorted(
            {*secrets, *(id for own in settings for id in own.secrets)} - layout.OWN_SECRETS
        ),
    }
    text = f"# {layout.NOTICE}\n{_render(manifest, f'{name}.j2', values, compiled)}"
    where = f"the rendered {name}"
    try:
        text = inject_locks(text, where)
        check_mounts(text, where)
    except InputError as error:
        number = int(str(error.where).rpartition(":")[2] or 1)
        error.message += f"\n  {number} | " + text.split("\n")[number - 1].strip()
        raise
    return text


def render_mounts() -> str:
    return (_TEMPLATES / MOUNTS_FILE).read_text("utf-8")


def _copy_operands(path: str) -> str:
    """COPY's source and destination for one path, which the build then takes letter by letter."""
    source = re.sub(r"[*?[]", r"[\g<0>]", path)
    return json.dumps(
        [re.sub(r"""[\\$'"]""", r"\\\g<0>", text) for text in (source, f"/{path}")],
        ensure_ascii=False,
    )


def _own_templates(manifest: Manifest) -> dict[str, Path]:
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
    own = _own_templates(manifest)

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
    environment.filters["json"] = json.dumps
    environment.globals["cache_id"] = layout.cache_id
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
