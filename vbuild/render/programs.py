"""The programs that run in containers, as one text file.

The file is a shell archive: `sh vbuild.programs FOLDER` writes FOLDER/bin and FOLDER/lib. It is not
named *.py, so no package discovery and no linter takes it for a part of the project.
"""

from pathlib import Path

from vbuild.render import layout

_PACKAGE = Path(__file__).parent.parent
_SHIPPED = ("container", "protocol", "wheelcheck")
_END = "END OF THIS FILE"
_PYTHON = "/opt/vbuild/python/bin/python"
_ENTRY_POINTS = {
    "bin/vbuild-step": f'#!/bin/sh\nexec {_PYTHON} -IS /opt/vbuild/lib "$@"\n',
    "bin/auditwheel": (
        f'#!/bin/sh\nPYTHONPATH=/opt/vbuild/lib exec {_PYTHON} -S -m auditwheel "$@"\n'
    ),
    "lib/__main__.py": "from vbuild.container.__main__ import main\n\nraise SystemExit(main())\n",
    "lib/vbuild/__init__.py": "",
}


def render_programs() -> str:
    modules = sorted(
        path
        for name in _SHIPPED
        for kind in ("py", "c")
        for path in (_PACKAGE / name).rglob(f"*.{kind}")
    )
    files = {
        **_ENTRY_POINTS,
        **{f"lib/vbuild/{path.relative_to(_PACKAGE)}": path.read_text("utf-8") for path in modules},
    }
    folders = sorted({name.rpartition("/")[0] for name in files})
    return "\n".join(
        [
            f"# {layout.NOTICE}",
            "# The programs that the Dockerfiles run. `sh THIS_FILE FOLDER` unpacks them.",
            'set -e; mkdir -p "$1"; cd "$1"',
            f"mkdir -p {' '.join(folders)}",
            *(f"\ncat >{name} <<'{_END}'\n{text}{_END}" for name, text in files.items()),
            "\nchmod +x bin/vbuild-step bin/auditwheel\n",
        ]
    )
