"""Validate JSON against the models, and reword pydantic's errors for users."""

import re
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from vbuild.core.errors import InputError, did_you_mean
from vbuild.core.manifest.merging import Data, arch_named_by, on_arch
from vbuild.core.manifest.models import Document, Model, NamedImage, Settings
from vbuild.core.manifest.source import Key, Source
from vbuild.core.manifest.values import DOCKER_ARCHS, EVERY_ARCH

FORMAT = "1"

_WANTED = {
    "string_type": "text in double quotes",
    "tuple_type": "a list, or one value",
    "dict_type": "an object, such as {}",
    "model_type": "an object, such as {}",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
}
_EXAMPLES: dict[object, str] = {
    "packages": '{"package_dir": "FOLDER"} for each package',
    "copy": '{"SOURCE": "DESTINATION"}',
    "env": '{"NAME": "VALUE"}',
}


def validate(source: Source) -> tuple[Document, dict[str, Data]]:
    """The document, and the manifest's data for each CPU architecture."""
    _check_format(source)
    by_arch = {arch: on_arch(source, arch) for arch in DOCKER_ARCHS}
    documents: list[Document] = []
    for arch, data in by_arch.items():
        try:
            if not documents or data != source.data:
                documents.append(Document.model_validate(data))
        except ValidationError as error:
            raise _explain(source, error.errors()[0], arch) from error
    return documents[0], by_arch


def _check_format(source: Source) -> None:
    if not isinstance(source.data, dict):
        raise source.error((), "the manifest must be a JSON object", "`vbuild init` writes one.")
    if "format" not in source.data:
        raise source.error(("format",), "is missing", f'Add "format": {FORMAT}.')
    if source.data["format"] not in (FORMAT, f"{FORMAT}.0"):
        raise source.error(
            ("format",),
            f"this vbuild reads format {FORMAT} only",
            f'Upgrade vbuild, or write "format": {FORMAT}.',
        )


def _explain(source: Source, problem: ErrorDetails, arch: str) -> InputError:
    key = _written_key(source.data, problem["loc"], arch)
    if problem["type"] == "extra_forbidden":
        return source.error(key, "unknown key", _suggest(problem["loc"]))
    if problem["type"] == "missing":
        return source.error(key, f'has no "{problem["loc"][-1]}"', "Add it.")
    if wanted := _WANTED.get(problem["type"]):
        section = key[-2] if key[-2:-1] == ("packages",) else key[-1] if key else None
        return source.error(key, f"must be {wanted}".replace("{}", _EXAMPLES.get(section, "{}")))
    message = problem["msg"].removeprefix("Value error, ")
    return source.error(key, re.sub("^Input should", "must", message))


def _written_key(data: Any, location: Key, arch: str) -> Key:
    """Convert a pydantic error location to the key as it is written in the file.

    This drops the parts that pydantic or a shorthand added, and inserts any architecture key.
    """
    key: list[str | int] = []
    for part in (*location, None):
        if isinstance(data, dict) and part not in data:
            own = [n for wanted in (arch, EVERY_ARCH) for n in data if arch_named_by(n) == wanted]
            if own:
                data = data[own[0]]
                key.append(own[0])
        listed = isinstance(data, list) and isinstance(part, int)
        if part is not None and (listed or (isinstance(data, dict) and part in data)):
            data = data[part]
            key.append(part)
    return tuple(key)


def _suggest(key: Key) -> str:
    model, word = _model_at(key[:-1]), str(key[-1])
    if model is not Document and issubclass(model, Settings) and word in _keys(Document):
        return "It belongs at the top level."
    if word in ("path", "dir", "folder") and "package_dir" in _keys(model):
        return 'Did you mean "package_dir"?'
    for section in _keys(model):
        inner = _model_at((*key[:-1], section))
        is_section = inner is not model and not issubclass(inner, Settings | NamedImage)
        if is_section and word in _keys(inner):
            return f'It belongs inside "{section}".'
    return did_you_mean(word, _keys(model)) or f"The keys here are: {', '.join(_keys(model))}."


def _keys(model: type[Model]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_at(key: Key) -> type[Model]:
    model: type[Model] = Document
    parts = iter(key)
    for part in parts:
        if field := model.model_fields.get(str(part)):
            kinds = (field.annotation, *get_args(field.annotation))
            inner = [kind for kind in kinds if type(kind) is type(Model)]
            if inner and getattr(field.annotation, "__origin__", None) is dict:
                next(parts, None)
            model = inner[0] if inner else model
    return model
