import pytest

from vbuild.container.compile.command_line import depfile_of
from vbuild.container.compile.launcher import cacheable, host_compiler, variables_for_key


def test_a_pythons_folder_gets_its_alias_only_where_a_path_starts():
    given = "-I/site/inc -DAT=/site -c /site/a.c -o lib.dir/site/a.o -MMD -MF lib.dir/site/a.d"
    aliased = "-I/py/inc -DAT=/site -c /py/a.c -o lib.dir/site/a.o -MD -MF lib.dir/site/a.d"
    assert cacheable(given.split(), ["/py=/site"], "unused") == aliased.split()


@pytest.mark.parametrize(
    ("given", "depfile"),
    [
        ("-c a.c", "own.d"),
        ("-c a.c -MD -MF x/a.d", "x/a.d"),
        ("-c a.c -MMD -MFx/a.d", "x/a.d"),
        ("-c src/a.c -MD", "a.d"),
        ("-c a.c -o out/a.pic.o -MD", "out/a.pic.d"),
        ("-c a.c -Wp,-MD,.deps/a.pp", ".deps/a.pp"),
        ("-c a.cu --generate-dependencies-with-compile --dependency-output a.o.d", "a.o.d"),
    ],
)
def test_the_dependency_file_is_where_the_build_tool_expects_it(given, depfile):
    assert depfile_of(cacheable(given.split(), [], "own.d")) == depfile


def test_a_wrappers_key_has_the_projects_variables_and_no_job_count():
    usual = {"PATH": "/bin", "PYTHON_VERSION": "3.12"}
    env = {**usual, "OMPI_CFLAGS": "-O3", "MAKEFLAGS": "-j4", "PWD": "/build"}
    assert variables_for_key(env, usual) == ["OMPI_CFLAGS=-O3"]


@pytest.mark.parametrize(
    ("arguments", "env", "host"),
    [
        ("-c a.cu", {"NVCC_CCBIN": "sh"}, "/bin/sh"),
        ("-ccbin /own/mpicc -c a.cu", {}, "/own/mpicc"),
        ("-c a.cu", {"NVCC_APPEND_FLAGS": "--compiler-bindir=/own/mpicc"}, "/own/mpicc"),
    ],
)
def test_nvcc_is_as_much_the_images_own_as_its_host_compiler(arguments, env, host):
    assert host_compiler("/cuda/nvcc.real", arguments.split(), {"PATH": "/bin", **env}) == host
