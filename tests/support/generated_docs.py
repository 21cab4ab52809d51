"""The parts of the docs that come from the code. `make docs` writes them."""

import json
import re
from typing import get_args

import click

from tests.support.projects import REPOSITORY
from vbuild import cli
from vbuild.core.manifest import catalog
from vbuild.core.manifest.models import CiStep, Document, Image, Model, NamedImage, Settings

DOCS = REPOSITORY / "docs"
_SECTION = re.compile(r"(<!-- generated: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(
        "| " + " | ".join(c.replace("|", "\\|") for c in line) + " |\n" for line in lines
    )


def _keys(model, prefix="", skip=()):
    for name, field in model.model_fields.items():
        key, kind = prefix + (field.alias or name), field.annotation
        if name in skip:
            continue
        if type(kind) is type(Model):
            yield from _keys(kind, f"{key}.")
            continue
        empty = field.is_required() or field.default in (None, "", (), {})
        yield f"`{key}`", "" if empty else f"`{json.dumps(field.default)}`", field.description
        for inner in (inner for inner in get_args(kind) if type(inner) is type(Model)):
            shared = (Image if inner is NamedImage else Settings).model_fields
            if inner is CiStep:
                yield from _keys(inner, f"{key}[].")
            else:
                yield from _keys(inner, f"{key}.NAME.", shared)


def _options(command):
    for option in command.params:
        if isinstance(option, click.Option) and not option.hidden:
            usage = option.get_help_record(click.Context(command))[0]
            yield f"`{usage}`" + (f", `${option.envvar}`" if option.envvar else ""), option.help


def _leaves():
    for name in cli.COMMANDS:
        command = cli.cli.get_command(None, name)
        for own in getattr(command, "commands", {"": command}).values():
            yield (name if own is command else f"{name} {own.name}"), own


def _commands():
    """An option that several commands have stands once, with the others of the same commands."""
    users = {}
    for name, command in _leaves():
        for row in _options(command):
            users.setdefault(row, []).append(name)
    for name, command in _leaves():
        arguments = " ".join(command.collect_usage_pieces(click.Context(command))[1:])
        yield f"### `{f'vbuild {name} {arguments}'.strip()}`\n\n{command.help.splitlines()[0]}\n\n"
        if rows := [row for row, names in users.items() if names == [name]]:
            yield _table(("option", "meaning"), rows) + "\n"
    for names in dict.fromkeys(tuple(names) for names in users.values() if len(names) > 1):
        yield f"### Options of {', '.join(f'`{name}`' for name in names)}\n\n"
        rows = [row for row, own in users.items() if tuple(own) == names]
        yield _table(("option", "meaning"), rows) + "\n"


def _releases():
    for release in catalog.CUDA.values():
        gpus = (release.gpu_archs.get(arch, "no image") for arch in ("x86_64", "aarch64"))
        name = release.release + ("" if release.has_builder else " (name a `builder_image`)")
        yield name, "{} to {}".format(*release.gcc), *gpus


_KEY_HEADER = ("key", "default", "meaning")
_SECTIONS = {
    "top-level": lambda: _table(_KEY_HEADER, _keys(Document, skip=Settings.model_fields)),
    "settings": lambda: _table(_KEY_HEADER, _keys(Settings)),
    "catalog": lambda: _table(("CUDA", "GCC", "GPUs on x86_64", "GPUs on aarch64"), _releases()),
    "commands": lambda: "".join(_commands()),
}


def _schema():
    """The models see a manifest for one CPU architecture, so they lack the form for several."""
    schema = Document.model_json_schema()
    archs = ["x86_64", "aarch64", "amd64", "arm64", "*"]
    by_arch = {"$ref": "#/$defs/ByArchitecture"}
    for name, model in (("Document", schema), *schema["$defs"].items()):
        is_section = name in ("Setup", "Tools", "Wheel", "Test", "Image", "NamedImage")
        has_settings = Settings.model_fields.keys() <= model["properties"].keys()
        for key, form in model["properties"].items():
            if is_section or (has_settings and key in Settings.model_fields and key != "cpu_archs"):
                about = {k: form.pop(k) for k in ("description", "default", "title") if k in form}
                if isinstance(values := form.get("additionalProperties"), dict):
                    form["additionalProperties"] = {"anyOf": [values, by_arch]}
                model["properties"][key] = {**about, "anyOf": [*form.get("anyOf", [form]), by_arch]}
    schema["$defs"]["ByArchitecture"] = {
        "description": "A value for each CPU architecture.",
        "type": "object",
        "anyOf": [{"required": [arch]} for arch in archs],
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def files():
    """Each file as it should be."""
    made = {
        path: _SECTION.sub(
            lambda match: match[1] + _SECTIONS[match[2]]() + match[3], path.read_text()
        )
        for path in DOCS.glob("*.md")
    }
    return {**made, DOCS / "versions.schema.json": json.dumps(_schema(), indent=1) + "\n"}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
