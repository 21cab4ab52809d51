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
    "dependencies": set(),
    "wheelcheck": {"protocol", "dependencies", "wheelcheck"},
    "sources": {"protocol", "sources"},
    "loading": {"protocol"},
    "probe": set(),
    "container": {"protocol", "dependencies", "wheelcheck", "sources", "loading", "container"},
}
# A folder imports from none that comes after it.
FOLDERS = ["common", "core", "commands", "cli"]
# The only host modules that may start a program. Each starts the one that is named here.
STARTS = {
    "vbuild.core.project.git": "git",
    "vbuild.core.report.buildkite": "buildkite-agent",
    "vbuild.commands.testing.gpus": "nvidia-smi",
    "vbuild.commands.testing.programs": "bash",
    "vbuild.commands.uv": "uv",
    "vbuild.commands.install.change": "undo_program.py",
    "vbuild.commands.install.environment": "python",
    "vbuild.commands.install.installer": "pip",
    "vbuild.commands.release.for_github": "gh",
}
WAYS_TO_START = ("system", "popen", "exec", "spawn", "posix_spawn", "create_subprocess")


@cache
def nodes_of(source):
    return list(ast.walk(ast.parse(source)))


def part_of(module):
    _, folder, inner, *_ = [*module.split("."), "", ""]
    return inner if folder in ("common", "core", "commands") else folder


def level_of(module):
    folder = [*module.split("."), ""][1]
    return FOLDERS.index(folder) if folder in FOLDERS else None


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
        if other and None not in (level_of(module), level_of(name)):
            yield from [f"{module} imports {name}"] if level_of(module) < level_of(name) else []
        if part in SHIPPED and other is not None and other not in SHIPPED[part]:
            yield f"{module} runs in containers, which have no {name}"
        if part not in SHIPPED and other == "container":
            yield f"{module} is host code, and imports {name}"
        if part == "protocol" and not other and name.split(".")[0] not in sys.stdlib_module_names:
            yield f"{module} may use only the standard library, and imports {name}"
        starts = name == "subprocess" or name.partition(".")[2].startswith(WAYS_TO_START)
        if starts and part not in ("engine", *SHIPPED) and module not in STARTS:
            yield f"{module} starts a program, with {name}"
        if part != "engine" and name.startswith(("python_on_whales", "vbuild.core.engine.process")):
            yield f"{module} reaches Docker, with {name}"
    words = {node.value for node in nodes_of(source) if isinstance(node, ast.Constant)}
    if part != "engine" and (module in STARTS or part in SHIPPED) and "docker" in words:
        yield f"{module} starts docker"
    calls = {getattr(n.func, "attr", "") for n in nodes_of(source) if isinstance(n, ast.Call)}
    uses = {a.name for n in nodes_of(source) if isinstance(n, ast.ImportFrom) for a in n.names}
    if part != "engine" and {"ask", "query"} & (calls | uses):
        yield f"{module} runs a docker command of its own"


def test_each_part_keeps_to_its_layer():
    assert [text for item in SOURCES.items() for text in violations(*item)] == []
    assert all(f'"{program}"' in SOURCES[module] for module, program in STARTS.items())


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("vbuild.core.jobs.run", "from vbuild.container.compile import cargo"),
        ("vbuild.core.plan", "from vbuild.commands.lint import run"),
        ("vbuild.core.plan", "def late():\n    import vbuild.container.paths"),
        ("vbuild.core.plan", "import_module('vbuild.container.paths')"),
        ("vbuild.common.wheelcheck.checks", "from vbuild.container.paths import BIN"),
        ("vbuild.container.test", "from vbuild.core.errors import BuildError"),
        ("vbuild.common.protocol.files", "import packaging"),
        ("vbuild.commands.doctor", "import subprocess"),
        ("vbuild.commands.doctor", "os.system('docker info')"),
        ("vbuild.commands.doctor", "from os import execvp"),
        ("vbuild.commands.doctor", "from python_on_whales import docker"),
        ("vbuild.commands.doctor", "from vbuild.core.engine.client import ask"),
        ("vbuild.core.project.git", "subprocess.run(['docker', 'ps'])"),
    ],
)
def test_a_breach_is_found(module, source):
    assert list(violations(module, source))


def test_no_import_cycle():
    graph = {
        name: {*imports(name, text)} & SOURCES.keys() - {name} for name, text in SOURCES.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(SOURCES)
