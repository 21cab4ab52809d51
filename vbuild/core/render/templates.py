"""Jinja: our templates, the project's own that extend them, and the filters that they use."""

import json
import re
import traceback
from pathlib import Path
from types import CodeType
from typing import ClassVar

import jinja2
from jinja2.bccache import Bucket
from jinja2.sandbox import SandboxedEnvironment

from vbuild.core.errors import InputError, did_you_mean
from vbuild.core.manifest import Manifest
from vbuild.core.render import layout
from vbuild.core.text import read_text, shown

_PACKAGE = Path(__file__).parents[2]
# Inside the package once installed, beside it in a checkout.
_TEMPLATES = next(p for p in (_PACKAGE / "templates", _PACKAGE.parent / "templates") if p.is_dir())
_EXTENSIBLE = ("base.j2", "Dockerfile.j2", "Dockerfile.cpu.j2")
# BuildKit refuses a line of over 65,535 bytes, and a character takes up to four.
_LONGEST_DEFAULT = 16_000
_BLOCK = re.compile(r"\{%[-+]?\s*block\s+(\w+)")


class _Compiled(jinja2.BytecodeCache):
    """Caches compiled templates, because compiling one takes longer than rendering it."""

    _codes: ClassVar[dict[tuple[str, str], CodeType | None]] = {}

    def __init__(self, folder: Path | None) -> None:
        self._on_disk = jinja2.FileSystemBytecodeCache(str(folder)) if folder else None

    def load_bytecode(self, bucket: Bucket) -> None:
        bucket.code = self._codes.get((bucket.key, bucket.checksum))
        if self._on_disk and not bucket.code:
            self._on_disk.load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        self._codes[bucket.key, bucket.checksum] = bucket.code
        if self._on_disk:
            self._on_disk.dump_bytecode(bucket)


def text_of(name: str) -> str:
    return (_TEMPLATES / name).read_text("utf-8")


def _declare(name: str, value: str) -> str:
    """An ARG whose default is exactly this text."""
    if not value.isprintable() or len(value) > _LONGEST_DEFAULT:
        return f"# The value of {name} does not fit on a line. The bake file has it.\nARG {name}"
    if re.fullmatch(r"[\w./:@=+-]+", value, re.ASCII):
        return f"ARG {name}={value}"
    return f'ARG {name}="' + re.sub(r'[\\$"]', r"\\\g<0>", value) + '"'


def _escaped(text: str) -> str:
    return re.sub(r"""[\\$'"]""", r"\\\g<0>", text)


def copy_source(path: str) -> str:
    return _escaped(re.sub(r"[*?[]", r"[\g<0>]", path))


def _copy_operands(path: str, prefix: str = "", to: str | None = None) -> str:
    """Return COPY's source and destination for one path, escaped so they are taken literally."""
    destination = _escaped(to or ("/" if path == "." else f"/{path}"))
    return json.dumps([prefix + copy_source(path), destination], ensure_ascii=False)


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


def render(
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
        bytecode_cache=_Compiled(compiled),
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
    """Reject a block that the parent lacks. Jinja would ignore it, and so hide a typo."""
    known = _BLOCK.findall(text_of("base.j2"))
    for block in _BLOCK.finditer(text) if "extends" in text else ():
        if block[1] not in known:
            raise InputError(
                f'there is no block "{block[1]}"',
                where=f"{shown(path)}:{text.count(chr(10), 0, block.start()) + 1}",
                hint=did_you_mean(block[1], known) or f"The blocks are: {', '.join(known)}.",
            )
