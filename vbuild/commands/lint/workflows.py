"""Builds in CI YAML: in any string, and in steps that use docker/build-push-action."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import yaml

from vbuild.commands.lint.builds import Build, builds_in, constants, filled
from vbuild.commands.lint.shell import Word, commands
from vbuild.core.errors import InputError

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
MAX_DEPTH = 100
# How many characters past the previous word `_placed` searches for the next one.
_REACH = 500


@dataclass
class _Node:
    """A YAML node, built from parser events so that aliases never expand and tags never run."""

    line: int
    text: str = ""
    raw: str = ""
    children: list["_Node"] = field(default_factory=list)
    is_mapping: bool = False

    def fields(self) -> dict[str, "_Node"]:
        pairs = zip(self.children[::2], self.children[1::2], strict=False)
        return {key.text: value for key, value in pairs} if self.is_mapping else {}


def yaml_builds(text: str, name: str) -> list[Build]:
    """Raises InputError if the text is not YAML."""
    mappings = [(node, node.fields()) for node in _collections(text, name)]
    environment = constants(
        (variable, value.text)
        for _, fields in mappings
        for key in ("env", "variables", "environment")
        if key in fields
        for variable, value in fields[key].fields().items()
    )
    builds = []
    for node, fields in mappings:
        if "build-push-action" in _text(fields, "uses") and "with" in fields:
            builds.append(_action_build(node, fields["with"].fields(), environment))
        # The commands in a list run in one shell, so a cd or a variable carries over.
        scripts = [[child] for child in node.children[1::2]] if node.is_mapping else [node.children]
        for scalars in scripts:
            script = [words for scalar in scalars for words in _commands(scalar)]
            builds += builds_in(script, environment, _text(fields, "working-directory") or ".")
    return builds


def _text(fields: Mapping[str, _Node], key: str) -> str:
    return fields[key].text if key in fields else ""


def _collections(text: str, name: str) -> Iterator[_Node]:
    stack = [_Node(1)]
    try:
        for event in yaml.parse(text, _LOADER):
            start, end = event.start_mark, event.end_mark
            assert start and end, "a parser's events have marks"
            node = _Node(start.line + 1, is_mapping=isinstance(event, yaml.MappingStartEvent))
            if isinstance(event, yaml.ScalarEvent):
                node.text, node.raw = event.value, text[start.index : end.index]
            if isinstance(event, yaml.NodeEvent):
                stack[-1].children.append(node)
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append(node)
            elif isinstance(event, yaml.CollectionEndEvent):
                yield stack.pop()
            if len(stack) > MAX_DEPTH + 1:
                raise InputError(f"nested over {MAX_DEPTH} deep", where=f"{name}:{node.line}")
    except (yaml.YAMLError, UnicodeError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        where = f"{name}:{mark.line + 1}" if mark else name
        raise InputError(f"not valid YAML ({problem})", where=where) from error


def _commands(scalar: _Node) -> Iterator[list[Word]]:
    if scalar.raw.startswith("|"):
        return commands(scalar.text, scalar.line + 1)
    return _placed(commands(scalar.text), scalar)


def _placed(script: Iterator[list[Word]], scalar: _Node) -> Iterator[list[Word]]:
    """Find each word's line in the YAML source, because folding and escapes lose line breaks."""
    position, line = 0, scalar.line
    for words in script:
        for at, word in enumerate(words):
            start = word.text.partition("=")[0]
            found = scalar.raw.find(start, position, position + _REACH)
            if found >= 0:
                line += scalar.raw.count("\n", position, found + len(start))
                position = found + len(start)
            words[at] = word._replace(line=line)
        yield words


def _action_build(step: _Node, inputs: Mapping[str, _Node], values: Mapping[str, str]) -> Build:
    def given(key: str) -> str:
        return filled(Word(_text(inputs, key), 0), values).text

    build = Build(
        span=(step.line, step.line),
        file=given("file") or None,
        context=given("context") or ".",
        target=given("target") or None,
        platform=given("platforms"),
    )
    if listed := inputs.get("build-args"):
        rows = iter([Word(row.strip().strip('"'), 0)] for row in listed.text.split("\n"))
        for [word] in _placed(rows, listed):
            build.add_argument(filled(word, values))
            build.span = (step.line, word.line)
    return build
