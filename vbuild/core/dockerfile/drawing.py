"""The stage graph as text: a tree for the terminal, or a Mermaid flowchart."""

import re
from collections.abc import Iterator

from vbuild.core.dockerfile.graph import Source, StageNode
from vbuild.core.dockerfile.saved import visible

# A deeper branch restarts at the margin. Otherwise a long chain's output would be quadratic.
_DEEPEST = 24
_ARROWS = {"FROM": "-->", "COPY": "-. COPY .->", "mount": "-. mount .->"}


def as_tree(graph: list[StageNode]) -> str:
    """Draw each stage under its base, with its other edges and its locks below its name."""
    children: dict[Source, list[int]] = {}
    for number, node in enumerate(graph):
        children.setdefault(node.base, []).append(number)
    roots: list[Source] = [base for base in children if isinstance(base, str)]
    lines = []
    for root in roots:  # this list grows as deep branches are deferred
        lines.append(root if isinstance(root, str) else f"{graph[root].name} (continued)")
        pending = _branches(children[root], "")
        while pending:
            number, margin, last = pending.pop()
            lines.append(f"{margin}{'└── ' if last else '├── '}{graph[number].name}")
            margin += "    " if last else "│   "
            below = children.get(number, [])
            if below and len(margin) >= 4 * _DEEPEST:
                roots.append(number)
                below = []
            lines += [f"{margin}{'│' if below else ' '} {note}" for note in _notes(graph, number)]
            pending += _branches(below, margin)
    return "\n".join(map(visible, lines))


def _branches(numbers: list[int], margin: str) -> list[tuple[int, str, bool]]:
    return [(number, margin, number == numbers[-1]) for number in reversed(numbers)]


def _notes(graph: list[StageNode], number: int) -> Iterator[str]:
    for kind, source in graph[number].edges:
        yield f"{kind} from {source if isinstance(source, str) else graph[source].name[:200]}"
    for lock in graph[number].locks:
        yield f"locks {lock}"


def as_mermaid(graph: list[StageNode]) -> str:
    """Draw stages as boxes and images as rounded boxes. The empty `scratch` is left out."""
    images: dict[str, str] = {}
    boxes, arrows = [], []
    for number, node in enumerate(graph):
        label = "<br>".join(map(_escaped, (node.name, *(f"locks {id}" for id in node.locks))))
        boxes.append(f's{number}["{label}"]')
        for kind, source in (("FROM", node.base), *node.edges):
            if isinstance(source, int):
                arrows.append(f"s{source} {_ARROWS[kind]} s{number}")
            elif source != "scratch":
                image = images.setdefault(source, f"i{len(images)}")
                arrows.append(f"{image} {_ARROWS[kind]} s{number}")
    rounded = [f'{id}(["{_escaped(image)}"])' for image, id in images.items()]
    return "\n    ".join(["flowchart TD", *rounded, *boxes, *arrows])


def _escaped(label: str) -> str:
    """Escape a label, in which Mermaid would interpret HTML, Markdown and `$$` math."""
    return re.sub(r"""["#&<>`*\\]|\$(?=\$)""", lambda char: f"#{ord(char[0])};", visible(label))
