"""What `docker buildx inspect` prints. python-on-whales reads one node, and no GC policy."""

from dataclasses import dataclass, field


@dataclass
class Node:
    fields: dict[str, str] = field(default_factory=dict)
    gc_rules: list[dict[str, str]] = field(default_factory=list)


def read_inspection(text: str) -> tuple[dict[str, str], list[Node]]:
    """The builder's own fields, and its nodes. Names are in lower case."""
    builder: dict[str, str] = {}
    nodes: list[Node] = []
    fields, section, in_nodes = builder, {}, False
    for line in text.splitlines():
        name, _, value = (part.strip() for part in line.partition(":"))
        name = name.lower()
        if line.startswith((" ", "\t")):
            section[name] = value
        elif name == "nodes":
            in_nodes = True
        elif name.startswith("gc policy") and nodes:
            nodes[-1].gc_rules.append(section := {})
        elif name:
            if name == "name" and in_nodes:
                nodes.append(Node(fields := {}))
            fields[name], section = value, {}
    return builder, nodes
