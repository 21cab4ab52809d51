"""What a setup.py says, found by reading it. It is never run on the host."""

import ast
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any


class SetupPy:
    def __init__(self, path: Path) -> None:
        self._source = path.read_bytes() if path.is_file() else b""

    @cached_property
    def nodes(self) -> list[ast.AST]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return list(ast.walk(ast.parse(self._source)))
        # It may be written for a newer Python than ours. If it is broken, its build will say so.
        except (SyntaxError, ValueError, RecursionError):
            return []

    def names(self, word: str) -> bool:
        return word.encode() in self._source.lower()

    def mentions(self, name: str) -> bool:
        """Whether its code has this name as a keyword argument, or as a string such as a key."""
        return any(
            (isinstance(node, ast.keyword) and node.arg == name)
            or (isinstance(node, ast.Constant) and node.value == name)
            for node in self.nodes
        )

    @cached_property
    def imports(self) -> set[str]:
        """The top-level modules that it imports, in lower case."""
        modules = []
        for node in self.nodes:
            if isinstance(node, ast.Import):
                modules += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                modules.append(node.module)
        return {module.partition(".")[0].lower() for module in modules}

    @property
    def extensions(self) -> list[str]:
        """The names of its compiled modules, where those are literals."""
        names = (
            self.value(value)
            for call in self.nodes
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("Extension")
            for value in (*call.args[:1], *(k.value for k in call.keywords if k.arg == "name"))
        )
        return [name for name in names if isinstance(name, str)]

    def argument(self, name: str) -> Any:
        """Return an argument of `setup()` if it is a literal, directly or through a variable."""
        for node in self.nodes:
            if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "setup":
                for keyword in self._keywords(node):
                    if keyword.arg == name:
                        return self.value(keyword.value)
        return None

    def _keywords(self, call: ast.Call) -> Iterator[ast.keyword]:
        """Yield a call's keyword arguments, including `**name` after `name = dict(...)`."""
        for keyword in call.keywords:
            given = self._assigned(keyword.value)
            is_unpacked = keyword.arg is None
            if is_unpacked and isinstance(given, ast.Call) and ast.unparse(given.func) == "dict":
                yield from given.keywords
            yield keyword

    def _assigned(self, node: ast.expr) -> ast.expr:
        """Return the expression assigned to a variable if there is just one, or else the node."""
        assigned = [
            other.value
            for other in (self.nodes if isinstance(node, ast.Name) else ())
            if isinstance(other, ast.Assign)
            and ast.unparse(node) in map(ast.unparse, other.targets)
        ]
        return assigned[0] if len(assigned) == 1 else node

    def value(self, node: ast.expr) -> Any:
        """Evaluate a literal, or a variable that is assigned one. Otherwise return None."""
        try:
            return ast.literal_eval(self._assigned(node))
        except (ValueError, TypeError):
            return None
