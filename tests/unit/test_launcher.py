import pytest

from vbuild.container.compile.command_line import depfile_of
from vbuild.container.compile.launcher import cacheable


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
