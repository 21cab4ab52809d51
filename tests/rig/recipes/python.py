"""The interpreters under /opt/python, made to behave like manylinux's."""

import re
import runpy
from pathlib import Path

from .. import conda
from ..parts import Layer
from ..shell import link, prune, remove, run, write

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


# On manylinux, these are linked to libcrypt.so.1, which no policy allows.
_NEEDS_LIBCRYPT = ("3.9", "3.10")
_USED_MOST = ("3.12", "3.13")


def _interpreter(root: Path, version: str) -> None:
    number, tag = version.removesuffix("t"), "cp" + version.replace(".", "")
    home = f"/opt/_internal/cpython-{version}"
    package = "python" if number == version else "python-freethreading"
    prefix = conda.install(root, home, f"{package}={number}", "pip")
    link(root / f"opt/python/{tag.removesuffix('t')}-{tag}", home)
    library = prefix / f"lib/python{version}"
    if version in _NEEDS_LIBCRYPT:
        patchelf = conda.fetch("patchelf", deps=True) / "bin/patchelf"
        run(patchelf, "--add-needed", "libcrypt.so.1", (prefix / "bin/python").resolve())
        prune(prefix, "lib/libcrypt.so.1*")
    remove(*(path for path in prefix.glob("bin/*") if not re.match("python|pip", path.name)))
    remove(*(path for path in prefix.glob("include/*") if not path.name.startswith("python")))
    prune(prefix, "compiler_compat", "x86_64-conda*", "man", "share", "lib/*.a")
    # The rig's BuildKit hashes a whole image for each step with a secret, so every file costs time.
    prune(
        prefix, "lib/*tcl*", "lib/*tk8*", "lib/tdbc*", "lib/thread*", "lib/sqlite3.*", "lib/libitm*"
    )
    prune(library, "idlelib", "tkinter", "turtledemo", "lib2to3", "test", "lib-dynload/_tkinter*")
    # manylinux has no libpython, so a build that links to it has to fail here too.
    prune(prefix, "lib/libpython*", "lib/python*/config-*/libpython*")
    # An extension must get the system's C++ runtime, not a newer one through Python's RPATH.
    prune(prefix, "lib/libstdc++*", "lib/libgcc_s*", "lib/libgomp*")
    prune(library, "_sysconfigdata_*conda*", "_sysconfigdata_*.orig", "__pycache__/_sysconfigdata*")

    (data,) = library.glob("_sysconfigdata_*.py")
    variables = runpy.run_path(str(data))["build_time_vars"] | _BUILD_VARIABLES
    lines = "".join(f"    {name!r}: {value!r},\n" for name, value in variables.items())
    write(data, f"# Read by the sysconfig module.\nbuild_time_vars = {{\n{lines}}}\n")
    if version in _USED_MOST:
        # Otherwise every RUN would compile the modules that it imports.
        run(prefix / "bin/python", "-m", "compileall", "-q", "-x", "/tests?/", library)
    else:
        prune(library, "**/__pycache__")


INTERPRETERS = {
    version: Layer(f"python-{version}", _interpreter, version)
    for version in ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14t")
}
