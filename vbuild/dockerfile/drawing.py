"""The stage graph as text: a tree for the terminal, or a Mermaid flowchart."""

import re
from collections.abc import Iterator

from vbuild.dockerfile.graph import Source, StageNode
from vbuild.dockerfile.saved import visible

# A deeper branch starts again at the margin, or a long chain would print in square time.
_DEEPEST = 24
_ARROWS = {"FROM": "-->", "COPY": "-. COPY .->", "mount": "-. mount .->"}


def as_tree(graph: list[StageNode]) -> str:
    """Each stage under the one it is FROM, with its other edges and its locks beneath its name."""
    children: dict[Source, list[int]] = {}
    for number, node in enumerate(graph):
        children.setdefault(node.base, []).append(number)
    roots: list[Source] = [base for base in children if isinstance(base, str)]
    lines = []
    for root in roots:  # which grows as deep branches are put off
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
    """Stages are boxes and images are rounded. `scratch` is left out: it gives nothing."""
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
    """Mermaid reads HTML, Markdown and, between `$$`, mathematics within a label."""
    return re.sub(r"""["#&<>`*\\]|\$(?=\$)""", lambda char: f"#{ord(char[0])};", visible(label))
