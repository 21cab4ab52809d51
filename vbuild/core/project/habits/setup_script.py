"""Find the build switches and GPU lists in a setup.py."""

import ast
import re
from contextlib import suppress

from vbuild.common.protocol.gpu import GpuArch
from vbuild.core.project import Package
from vbuild.core.project.habits import (
    ASKS_DRIVER,
    CUDA_SWITCH,
    GPU_VARIABLE,
    OTHER_PURPOSE,
    Habits,
    Remark,
    gpu_list,
)
from vbuild.core.text import shown

_FORCES_BUILD = re.compile(
    r"(\w+_)?(FORCE_((CUDA|SOURCE|LOCAL|EXT)_)?(BUILD|COMPILE|SOURCE)|(BUILD_)?FROM_SOURCE)"
)
_MAY_SWITCH = re.compile(r"\w*BUILD_(OPS|EXT|EXTENSIONS?|KERNELS)")
# The compile step sets these.
_OURS = ("TORCH_CUDA_ARCH_LIST", "CUDAARCHS", "FORCE_CUDA")
_FIXED_GPU = re.compile(r"arch=(?:compute|sm)_([3-9]\d[af]?|1\d\d[af]?)(?=,|$)")
_GPU_FLAG = re.compile(
    r"(.* )?(-gencode|--generate-code|-arch[= ](sm_|native|all|$)|--gpu-architecture)"
)
_STANDARD = re.compile(r"-std=(?:c|gnu)\+\+(\d\w)")
_YES, _NO = ("1", "true", "on", "yes", "y"), ("0", "false", "off", "no", "n", "")


def read(package: Package, habits: Habits) -> None:
    path = package.folder / "setup.py"
    if path.is_file() and not package.setup_py.nodes:
        text = "this Python cannot parse it, so look for its switches and requirements yourself"
        habits.remarks.append(Remark(shown(path), text, is_settled=False, about_cuda=False))
    script = _Script(package, habits)
    script.read_variables()
    script.read_gpu_test()
    script.read_gpu_flags()
    script.read_standard()
    if not habits.gpu_archs:
        script.read_own_gpus()


class _Script:
    def __init__(self, package: Package, habits: Habits) -> None:
        self._setup, self._habits = package.setup_py, habits
        self._file = shown(package.folder / "setup.py")
        nodes = self._setup.nodes
        self._parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        texts = ((n, n.value) for n in nodes if isinstance(n, ast.Constant))
        self._texts = sorted(
            ((n, v) for n, v in texts if isinstance(v, str)), key=lambda t: t[0].lineno
        )

    def _remark(self, node: ast.expr, text: str, *, settled: bool, cuda: bool = True) -> None:
        self._habits.remarks.append(Remark(f"{self._file}:{node.lineno}", text, settled, cuda))

    def read_gpu_test(self) -> None:
        asking = (node for node, text in self._texts if "--query-gpu=compute_cap" in text)
        if first := next(asking, None):
            self._habits.asks_driver = True
            self._remark(first, ASKS_DRIVER, settled=True)
        for node in self._setup.nodes:
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
                ("cuda.is_available", "cuda.get_device_capability")
            ):
                self._habits.assume_gpu = True
                self._remark(node, 'asks torch for a GPU, so "assume_gpu" is set', settled=True)
                return

    def read_variables(self) -> None:
        places: dict[str, list[ast.Constant]] = {}
        for node, name in self._texts:
            is_variable = re.fullmatch(r"[A-Z][A-Z0-9_]+", name)
            if is_variable and name not in _OURS and not OTHER_PURPOSE.search(name):
                places.setdefault(name, []).append(node)
        for name, nodes in places.items():
            node = next((node for node in nodes if self._lookup(node)), nodes[0])
            # Skip a name such as a C macro. One that is passed to a call may be read by a helper.
            is_passed = any(isinstance(self._parents[n], ast.Call) for n in nodes)
            if not (self._lookup(node) or is_passed):
                continue
            if _MAY_SWITCH.fullmatch(name):
                text = f'if {name} turns compiling on, set it in "env"'
                self._remark(node, text, settled=False, cuda=False)
            elif _FORCES_BUILD.fullmatch(name):
                self._switch(node, name, "forces a real build", self._habits.env)
            elif (CUDA_SWITCH.fullmatch(name) and name != "CUDA") or self._guards_kernels(node):
                self._switch(node, name, "turns CUDA on", self._habits.cuda_env)
            elif GPU_VARIABLE.fullmatch(name):
                self._gpu_variable(node, name)

    def _lookup(self, name: ast.Constant) -> tuple[ast.AST, object] | None:
        """The expression that reads this name from the environment, and its default."""
        read = self._parents[name]
        if isinstance(read, ast.Call) and read.args[:1] == [name]:
            if ast.unparse(read.func).endswith(("getenv", "environ.get")):
                default = [*read.args[1:], *(keyword.value for keyword in read.keywords)]
                return read, self._setup.value(default[0]) if default else None
        elif isinstance(read, ast.Subscript) and isinstance(read.ctx, ast.Load):
            return (read, None) if ast.unparse(read.value).endswith("environ") else None
        elif isinstance(read, ast.Compare) and ast.unparse(read).endswith("environ"):
            return read, None
        return None

    def _guards_kernels(self, name: ast.Constant) -> bool:
        """Whether the script names its .cu files only where this variable is on."""
        if not (lookup := self._lookup(name)):
            return False
        test, is_off = lookup[0], False
        if isinstance(parent := self._parents[test], ast.Compare):
            test, is_yes = parent, str(self._setup.value(parent.comparators[0])).lower() in _YES
            is_off = is_yes != isinstance(parent.ops[0], ast.Eq)
        elif isinstance(parent, ast.UnaryOp):
            test, is_off = parent, True
        if not isinstance(branch := self._parents[test], ast.If):
            return False
        guarded = branch.orelse if is_off else branch.body
        if is_off and isinstance(branch.body[-1], ast.Return):
            siblings: list[ast.stmt] = getattr(self._parents[branch], "body", [])
            guarded = [*guarded, *(one for one in siblings if one.lineno > branch.lineno)]
        kernels = {node for node, text in self._texts if text.endswith(".cu")}
        return bool(kernels) and kernels <= {node for one in guarded for node in ast.walk(one)}

    def _switch(self, node: ast.Constant, name: str, effect: str, env: dict[str, str]) -> None:
        cuda = env is self._habits.cuda_env
        lookup = self._lookup(node)
        if lookup and str(lookup[1]).lower() in _YES:
            return
        if value := lookup and self._value_for_yes(lookup[0]):
            env[name] = value
            self._remark(node, f"{name}={value} {effect}", settled=True, cuda=cuda)
        else:
            text = f'if {name} {effect}, set it in "env"'
            self._remark(node, text, settled=False, cuda=cuda)

    def _value_for_yes(self, node: ast.AST, *, may_follow: bool = True) -> str | None:
        """Infer the value that turns a switch on from how it is used, or None if unclear."""
        parent, is_converted = self._parents[node], False
        # Skip over `.lower()`, `.strip()`, `int(...)` and the like.
        while isinstance(parent, ast.Attribute | ast.Call):
            if isinstance(parent, ast.Call) and parent.func is not node:
                if ast.unparse(parent.func) not in ("int", "bool", "strtobool"):
                    return None
                is_converted = True
            node, parent = parent, self._parents[parent]
        if isinstance(parent, ast.Compare) and parent.left is node:
            other = self._setup.value(parent.comparators[0])
            words = sorted(map(str, other if isinstance(other, tuple | list | set) else [other]))
            if all(word.lower() in (*_NO, "none") for word in words):
                return "1"
            return next((word for word in words if word.lower() in _YES), None)
        is_test = isinstance(parent, ast.If | ast.IfExp | ast.BoolOp | ast.UnaryOp)
        if is_test or is_converted or isinstance(node, ast.Compare):
            return "1"
        if may_follow and isinstance(parent, ast.Assign):
            variable = ast.unparse(parent.targets[0])
            names = (other for other in self._setup.nodes if isinstance(other, ast.Name))
            uses = (
                name for name in names if name.id == variable and isinstance(name.ctx, ast.Load)
            )
            return next(
                filter(None, (self._value_for_yes(use, may_follow=False) for use in uses)), None
            )
        return None

    def _gpu_variable(self, node: ast.Constant, name: str) -> None:
        lookup = self._lookup(node)
        default = lookup[1] if lookup else None
        # `os.getenv(NAME) or "80;90"`
        if lookup and isinstance(either := self._parents[lookup[0]], ast.BoolOp):
            default = default or self._setup.value(either.values[-1])
        found = isinstance(default, str) and gpu_list(default)
        if not found and lookup and self._is_list_of_numbers(lookup[0]):
            found = "{gpu_archs_numbers}", self._habits.gpu_archs
        if found:
            self._habits.cuda_env[name], self._habits.gpu_archs = found
            self._remark(node, f"{name} is its own list of GPUs", settled=True)
            place, setting = f"{self._file}:{node.lineno}", f'"{name}": "{found[0]}"'
            self._habits.gpu_switch = f'{place} has a switch for the GPUs: add {setting} to "env".'
        elif lookup and not self._habits.gpu_switch:
            text = f'if {name} lists the GPUs, set it in "env", in the form that is read there'
            self._remark(node, text, settled=False)
            self._habits.possible_switch = f"{self._file}:{node.lineno}: {text}."

    def _is_list_of_numbers(self, lookup: ast.AST) -> bool:
        """Whether a variable is split at `;`, and the script puts such parts after `compute_`."""
        parent = self._parents[lookup]
        names = {ast.unparse(lookup), *map(ast.unparse, getattr(parent, "targets", ()))}
        calls = {ast.unparse(node) for node in self._setup.nodes if isinstance(node, ast.Call)}
        is_split = any(f"{name}.split(';')" in calls for name in names)
        return is_split and any(text.endswith("compute_") for _, text in self._texts)

    def read_standard(self) -> None:
        named = [(n, found[1]) for n, text in self._texts if (found := _STANDARD.search(text))]
        if named and all(year.startswith("1") for _, year in named):
            self._habits.old_standard = f"{self._file}:{named[0][0].lineno}"

    def read_gpu_flags(self) -> None:
        habits = self._habits
        named = (node for node, text in self._texts if text == "TORCH_CUDA_ARCH_LIST")
        habits.reads_torch_list = any(map(self._lookup, named))
        habits.has_literal_flags = any(_FIXED_GPU.search(text) for _, text in self._texts)
        if node := next((node for node, text in self._texts if _GPU_FLAG.match(text)), None):
            habits.fixed_gpus = f"{self._file}:{node.lineno}"

    def read_own_gpus(self) -> None:
        for node in self._setup.nodes:
            if isinstance(node, ast.Assign) and re.fullmatch(
                r"\w*SUPPORTED\w*ARCH\w*", name := ast.unparse(node.targets[0])
            ):
                names = self._setup.value(node.value)
                with suppress(ValueError, TypeError):
                    self._habits.gpu_archs = sorted(GpuArch.parse(str(gpu)) for gpu in names)
                    self._remark(
                        node.value, f"{name} lists the GPUs that it can build for", settled=True
                    )
                    return
        if not (self._habits.reads_torch_list or self._habits.gpu_switch):
            fixed = (found for _, text in self._texts for found in _FIXED_GPU.findall(text))
            self._habits.gpu_archs = sorted(set(map(GpuArch.parse, fixed)))
