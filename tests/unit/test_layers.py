"""Which part of the code may use which. docs/architecture.md gives the reasons."""

import ast
import sys
from functools import cache
from graphlib import TopologicalSorter

import pytest

from tests.support.projects import REPOSITORY

SOURCES = {
    ".".join(path.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__"): (
        path.read_text()
    )
    for path in (REPOSITORY / "vbuild").rglob("*.py")
}
SHIPPED = {
    "protocol": {"protocol"},
    "wheelcheck": {"protocol", "wheelcheck"},
    "container": {"protocol", "wheelcheck", "container"},
}
# The only host modules that may start a program. Each starts the one that is named here.
STARTS = {
    "vbuild.project.git": "git",
    "vbuild.report.buildkite": "buildkite-agent",
    "vbuild.testing.gpus": "nvidia-smi",
    "vbuild.testing.programs": "uv",
}
WAYS_TO_START = ("system", "popen", "exec", "spawn", "posix_spawn", "create_subprocess")


@cache
def nodes_of(source):
    return list(ast.walk(ast.parse(source)))


def part_of(module):
    return [*module.split("."), ""][1]


def imports(module, source):
    for node in nodes_of(source):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in SOURCES or node.module == "os" else node.module
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in ("os", "asyncio"):
            yield ast.unparse(node)
        elif isinstance(node, ast.Constant) and str(node.value).startswith("vbuild.container"):
            yield node.value


def violations(module, source):
    part = part_of(module)
    for name in imports(module, source):
        other = part_of(name) if name.startswith("vbuild") else None
        if part in SHIPPED and other is not None and other not in SHIPPED[part]:
            yield f"{module} runs in containers, which have no {name}"
        if part not in SHIPPED and other == "container":
            yield f"{module} is host code, and imports {name}"
        if part == "protocol" and not other and name.split(".")[0] not in sys.stdlib_module_names:
            yield f"{module} may use only the standard library, and imports {name}"
        starts = name == "subprocess" or name.partition(".")[2].startswith(WAYS_TO_START)
        if starts and part not in ("engine", *SHIPPED) and module not in STARTS:
            yield f"{module} starts a program, with {name}"
        if part != "engine" and name.startswith(("python_on_whales", "vbuild.engine.process")):
            yield f"{module} reaches Docker, with {name}"
    words = {node.value for node in nodes_of(source) if isinstance(node, ast.Constant)}
    if part != "engine" and (module in STARTS or part in SHIPPED) and "docker" in words:
        yield f"{module} starts docker"
    calls = {node.attr for node in nodes_of(source) if isinstance(node, ast.Attribute)}
    uses = {a.name for n in nodes_of(source) if isinstance(n, ast.ImportFrom) for a in n.names}
    if part != "engine" and {"ask", "query"} & (calls | uses):
        yield f"{module} runs a docker command of its own"


def test_each_part_keeps_to_its_layer():
    assert [text for item in SOURCES.items() for text in violations(*item)] == []
    assert all(f'"{program}"' in SOURCES[module] for module, program in STARTS.items())


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("vbuild.build.run", "from vbuild.container.compile import cargo"),
        ("vbuild.plan", "def late():\n    import vbuild.container.paths"),
        ("vbuild.plan", "import_module('vbuild.container.paths')"),
        ("vbuild.wheelcheck.repair", "from vbuild.container.paths import BIN"),
        ("vbuild.container.test", "from vbuild.errors import BuildError"),
        ("vbuild.protocol.files", "import packaging"),
        ("vbuild.doctor", "import subprocess"),
        ("vbuild.doctor", "os.system('docker info')"),
        ("vbuild.doctor", "from os import execvp"),
        ("vbuild.doctor", "from python_on_whales import docker"),
        ("vbuild.doctor", "from vbuild.engine.client import ask"),
        ("vbuild.project.git", "subprocess.run(['docker', 'ps'])"),
    ],
)
def test_a_breach_is_found(module, source):
    assert list(violations(module, source))


def test_no_import_cycle():
    graph = {
        name: {*imports(name, text)} & SOURCES.keys() - {name} for name, text in SOURCES.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(SOURCES)
