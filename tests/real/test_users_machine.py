"""A wheel that passes works where the builder's toolkit, libraries and packages are missing."""

import shutil
import subprocess
import zipfile

import pytest

from tests import rig
from tests.support import projects, pypi
from tests.support.running import (
    as_user,
    build,
    docker,
    member,
    steps_run,
)

MAKES_LIBRARIES = """\
mkdir -p /opt/a /opt/b
echo 'int a(void) { return 10; }' | cc -shared -fPIC -xc - -o /opt/a/liba.so
echo 'int b(void) { return 20; }' | cc -shared -fPIC -xc - -o /opt/b/libb.so
export LD_LIBRARY_PATH=/opt/a
cc -shared -fPIC own.c -o mod/libown.so
patchelf --set-rpath '$ORIGIN/as/some/projects/do:/in/the/builder' mod/libown.so
cc tool.c -Lmod -lown -o tool
cc packed.c -o mod/packed && printf payload >> mod/packed
"""
SHIPS_PROGRAMS = """\
from glob import glob
from setuptools import Extension, setup
extension = Extension(
    "mod._core", sorted(glob("csrc/*.c")), libraries=["a", "b"], library_dirs=["/opt/a", "/opt/b"],
    extra_compile_args=["-march=native"],
)
setup(
    packages=["mod"], ext_modules=[extension], data_files=[("bin", ["tool"])],
    package_data={"mod": ["libown.so", "packed"]},
)
"""
READS_ITS_END = """\
#include <stdio.h>
int main(int count, char** words) {
    char end[8] = "";
    FILE* self = fopen(words[0], "rb");
    fseek(self, -7, SEEK_END);
    return !fread(end, 7, 1, self) || puts(end) < 0;
}
"""
TEST_IN_PACKAGE = """\
import os, mod
from . import helper
def test_it(answer):
    assert "site-packages" in mod.__file__ and mod.value() == answer == helper.ANSWER
    assert os.path.exists("/opt/from-setup")
"""


def test_libraries_programs_payloads_and_tests_inside_the_package(tmp_path):
    project = projects.setuptools(tmp_path).write(
        {
            "setup.py": SHIPS_PROGRAMS,
            "csrc/extra.c": "int a(void), b(void);\nint extra(void) { return a() + b(); }",
            "own.c": "int own(void) { return 42; }",
            "tool.c": '#include <stdio.h>\nint own(void);\nint main() { printf("%d\\n", own()); }',
            "packed.c": READS_ITS_END,
            "mod/conftest.py": "import pytest\n@pytest.fixture\ndef answer(): return 31",
            "mod/tests/__init__.py": "",
            "mod/tests/helper.py": "ANSWER = 31",
            "mod/tests/test_it.py": TEST_IN_PACKAGE,
        }
    )
    project.configure(
        before_build=MAKES_LIBRARIES,
        setup={"run": "touch /opt/from-setup"},
        wheel={"allow": ["native-cpu"]},
        test={"requires": ["pytest"], "command": "python -m pytest mod/tests"},
    )
    done = build(project)
    assert "1 passed" in done.err and "tests/" not in member(done.wheel, "/RECORD")
    script = "python -c 'import mod; print(mod.value())' && tool && /v/lib/*/*/mod/packed"
    assert as_user(done.wheel, script) == "31\n42\npayload\n"
    warning = "[native-cpu] csrc/extra.c was compiled with -march=native"
    again = build(project)
    assert done.err.count(warning) == again.err.count(warning) == 1 and not steps_run(again.err)

    project.configure(
        before_build=MAKES_LIBRARIES.replace("-o /opt/b/", "-Wl,-soname,libgone.so -o /opt/b/")
    )
    error = build(project, code=1).target["error"]
    assert "needs libgone.so" in error and '"wheel.external_libs"' in error


@pytest.mark.slow
def test_a_program_gets_an_rpath_to_a_required_packages_library(tmp_path):
    """The library has the name of one of torch's, so it is never bundled."""
    library = projects.Project(tmp_path / "library")
    command = "echo 'int own(void) { return 0; }' | cc -shared -fPIC -xc - -o libc10.so"
    subprocess.run(command, shell=True, cwd=library.root, check=True)
    files = {"own/libc10.so": (library / "libc10.so").read_bytes()}
    pypi.write_wheel(library.root, "own", "1.0", files)
    project = projects.setuptools(tmp_path / "project")
    project.pyproject(["setuptools", "own"], "setuptools.build_meta", "dependencies = ['own']")
    project.replace("setup.py", "setup(", 'setup(package_data={"mod": ["tool"]}, ')
    project.write({"tool.c": "int own(void);\nint main(void) { return own(); }"})
    link = "cc tool.c -L/opt/venv/lib/python3.12/site-packages/own -lc10 -o mod/tool"
    project.configure(before_build=link, wheel={"allow": ["torch-pin"]})
    with pypi.serve(library.root) as host:
        wheel = build(project, f"--extra-index-url=http://{host}").wheel
    shutil.copy(next(library.root.rglob("*.whl")), wheel.parent)
    assert as_user(wheel, "/v/lib/*/*/mod/tool; echo $?") == "0\n"


@pytest.mark.slow
def test_a_library_that_still_comes_from_the_toolkit_fails(tmp_path):
    project = projects.cuda(tmp_path)
    project.write({"mod/__init__.py": "import ctypes; ctypes.CDLL('libnvjpeg.so.12')"})
    error = build(project, code=1).target["error"]
    assert "[cuda-libs] it takes libnvjpeg" in error and '"cuda_libs": "system"' in error


# As cffi's `lib` objects do, it claims to be a module and has no __dict__.
ODD_MODULE = """\
import sys
sys.modules["mod.lib"] = type("Lib", (), {"__slots__": (), "__class__": type(sys)})()
"""
ON_THE_PATH = """\
mkdir /opt/more && touch /opt/more/elsewhere.py
echo /opt/more > /opt/venv/lib/python3.12/site-packages/more.pth
"""


def test_what_an_import_takes_from_the_builder_fails_unless_it_is_optional(tmp_path):
    setup = (
        "echo 'int a;' | cc -shared -fPIC -xc - -o /usr/lib64/libonlyhere.so.1 && /sbin/ldconfig"
    )
    project = projects.setuptools(tmp_path).configure(test={"requires": "six"})
    project.configure(setup={"run": f"{setup}\n{ON_THE_PATH}"})
    library, module = "import ctypes; ctypes.CDLL('libonlyhere.so.1')", "import six"
    optional = "try: {}\nexcept (OSError, ImportError): pass\n".format

    def error_with(code, status=1):
        return build(project.write({"mod/__init__.py": code}), code=status).target.get("error")

    error = error_with(f"{library}\n{optional(module)}")
    assert "[libraries] mod._core loads here only because the builder has" in error
    assert "libonlyhere.so.1: cannot open" in error
    assert "import of six halted" in error_with(f"{module}\n{optional(library)}")
    assert "import of elsewhere halted" in error_with("import elsewhere")
    assert not error_with(optional(library) + optional(module) + ODD_MODULE, 0)
    project.pyproject(["setuptools"], "setuptools.build_meta", "dependencies = ['six']")
    project.configure(wheel={"external_libs": ["libonlyhere*"]})
    assert not error_with(f"{library}\n{module}", 0)


def test_a_waiver_is_printed_and_an_executable_stack_fails_without_one(tmp_path):
    project = projects.setuptools(tmp_path).configure(
        env={"LDFLAGS": "-Wl,-z,execstack"}, test={"import": []}
    )
    assert "[exec-stack] mod/_core" in build(project, code=1).target["error"]
    done = build(project.configure(wheel={"allow": ["exec-stack"]}))
    assert '"wheel.allow" waives [exec-stack] mod/_core' in done.err


USES_NVIDIA = """\
#include <cuda_runtime_api.h>
#include <nvjpeg.h>
int extra(void) {
    int major = 0;
    nvjpegGetProperty(MAJOR_VERSION, &major);
    return major + (cudaGetErrorString(cudaSuccess) ? 0 : 100);
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("cuda", ["13.0", "12.9"])
def test_a_wheel_that_links_nvidias_libraries_imports_without_a_toolkit(cuda, tmp_path):
    where = 'include_dirs=["/usr/local/cuda/include"], library_dirs=["/usr/local/cuda/lib64"]'
    project = projects.setuptools(tmp_path, {**projects.CUDA, "cuda": {cuda: {}}})
    project.replace("setup.py", '.c")))', f'.c")), libraries=["nvjpeg", "cudart"], {where})')
    project.write({"csrc/extra.c": USES_NVIDIA})
    wheel = {"device_code": "optional"}
    assert "cuda-libs" not in build(project.configure(wheel={**wheel, "cuda_libs": "system"})).err
    assert "which the image lacks" in build(project, "--image", code=1).target["error"]

    done = build(project.configure(wheel=wheel), "-t", project.name)
    with zipfile.ZipFile(done.wheel) as archive:
        assert "cuda-libs" not in done.err and not [n for n in archive.namelist() if "libnv" in n]
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in (12, 17, 25, 27, 28)]
    pypi.download(
        str(done.wheel), "3.12", done.wheel.parent, "--platform=manylinux2014_x86_64", *platforms
    )
    program, expected = "import mod; print(mod.value())", f"{1 + int(cuda[:2])}\n"
    assert as_user(done.wheel, f"python -c '{program}'", rig.old_linux_image()) == expected
    assert (
        docker("run", "--rm", "--network=none", project.name, "python", "-c", program).stdout
        == expected
    )
    docker("rmi", project.name)


@pytest.mark.slow
def test_an_image_gets_certificates_and_what_needs_git_or_a_compiler(tmp_path):
    site = tmp_path / "site"
    compiled, from_git = projects.setuptools(tmp_path / "c"), projects.Project(tmp_path / "git")
    compiled.replace("setup.py", '"mod._core"', '"compiled._core"').replace(
        "setup.py", '["mod"]', "[]"
    )
    compiled.replace("setup.py", '.c")))', '.c")), libraries=["yaml"])')
    compiled.write(
        {
            "csrc/extra.c": "char* yaml_get_version_string(void);\n"
            "int extra(void) { return !yaml_get_version_string(); }"
        }
    )
    (folder := site / compiled.name).mkdir(parents=True)
    (compiled / "PKG-INFO").write_text(
        f"Metadata-Version: 2.1\nName: {compiled.name}\nVersion: 1.0\n"
    )
    subprocess.run(
        ["tar", "-czf", folder / f"{compiled.name}-1.0.tar.gz", "-C", tmp_path, "c"], check=True
    )
    from_git.write({"tool.py": "def main(): print('from git')"})
    from_git.pyproject(["setuptools"], "setuptools.build_meta", "scripts.tool = 'tool:main'")
    from_git.commit().git("clone", "--bare", ".", site / "tool.git")
    from_git.git("-C", site / "tool.git", "update-server-info")
    program = "import compiled._core as c, ssl, shutil\n"
    program += "print(c.value(), ssl.create_default_context().cert_store_stats()['x509_ca'] > 50)\n"
    program += "print(shutil.which('git'), shutil.which('cc'))"
    with pypi.serve(site) as host:
        project = projects.setuptools(tmp_path / "project").configure(
            extra_index_urls=[f"http://{host}"],
            system_packages=["libyaml-devel"],
            image={"requires": [compiled.name, f"git+http://{host}/tool.git@main"]},
        )
        build(project, "-t", project.name)
    run = ["run", "--rm", "--network=none", project.name]
    assert docker(*run, "python", "-c", program).stdout == "1 True\nNone None\n"
    assert docker(*run, "tool").stdout == "from git\n"
    docker("rmi", project.name)
