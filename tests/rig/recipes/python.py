"""The interpreters under /opt/python, made to behave like manylinux's."""

import re
import runpy
from pathlib import Path

from .. import conda
from ..parts import Layer
from ..shell import prune, remove, run, write

_OPTIMISATION = "-DNDEBUG -g -O3 -Wall"
# conda's values name its own linker, headers and libraries, and add an RPATH.
_BUILD_VARIABLES = {
    "CC": "gcc -pthread",
    "CXX": "g++ -pthread",
    "LINKCC": "gcc -pthread",
    "LDSHARED": "gcc -pthread -shared",
    "BLDSHARED": "gcc -pthread -shared",
    "LDCXXSHARED": "g++ -pthread -shared",
    "OPT": _OPTIMISATION,
    "CFLAGS": f"-fno-strict-overflow -Wsign-compare {_OPTIMISATION}",
    "PY_CFLAGS": f"-fno-strict-overflow -Wsign-compare {_OPTIMISATION}",
    "CPPFLAGS": "",
    "LDFLAGS": "",
    "PY_LDFLAGS": "",
    "CONFIGURE_CFLAGS": "",
    "CONFIGURE_CPPFLAGS": "",
    "CONFIGURE_LDFLAGS": "",
}


def prefix_of(version: str) -> str:
    tag = "cp" + version.replace(".", "")
    return f"/opt/python/{tag}-{tag}"


def _interpreter(root: Path, version: str) -> None:
    prefix = conda.install(root, prefix_of(version), f"python={version}", "pip")
    library = prefix / f"lib/python{version}"

    remove(*(path for path in prefix.glob("bin/*") if not re.match("python|pip", path.name)))
    remove(*(path for path in prefix.glob("include/*") if not path.name.startswith("python")))
    prune(prefix, "compiler_compat", "x86_64-conda*", "man", "share/man", "share/doc", "lib/*.a")
    # manylinux has no libpython, so a build that links to it has to fail here too.
    prune(prefix, "lib/libpython*", "lib/python*/config-*/libpython*")
    # An extension must get the system's C++ runtime, not a newer one through Python's RPATH.
    prune(prefix, "lib/libstdc++*", "lib/libgcc_s*", "lib/libgomp*")
    prune(library, "_sysconfigdata_*conda*", "_sysconfigdata_*.orig", "__pycache__/_sysconfigdata*")

    (data,) = library.glob("_sysconfigdata_*.py")
    variables = runpy.run_path(str(data))["build_time_vars"] | _BUILD_VARIABLES
    lines = "".join(f"    {name!r}: {value!r},\n" for name, value in variables.items())
    write(data, f"# Read by the sysconfig module.\nbuild_time_vars = {{\n{lines}}}\n")
    # Otherwise every RUN would compile the modules that it imports.
    run(prefix / "bin/python", "-m", "compileall", "-q", "-x", "/tests?/|idlelib", library)


INTERPRETERS = {
    version: Layer(f"python-{version}", _interpreter, version)
    for version in ("3.11", "3.12", "3.13")
}
