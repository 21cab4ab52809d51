from vbuild.container.compile.launcher import cacheable, rivals, shadows


def test_a_pythons_folder_gets_its_alias_only_where_a_path_starts():
    given = "-I/site/inc -DAT=/site -c /site/a.c -o lib.dir/site/a.o -MMD -MF lib.dir/site/a.d"
    aliased = "-I/py/inc -DAT=/site -c /py/a.c -o lib.dir/site/a.o -MD -MF lib.dir/site/a.d"
    assert cacheable(given.split(), ["/py=/site"], "unused") == aliased.split()


def test_only_headers_that_could_take_anothers_place_are_in_the_key(tmp_path):
    (tmp_path / "cub").mkdir()
    (tmp_path / "cub/scan.cuh").touch()
    headers = ["/src/inc/cub/scan.cuh", "/src/inc/cub/own.cuh", "/src/else/cub/scan.cuh"]
    assert shadows(headers, ["/src/inc/"], [str(tmp_path)]) == headers[:1]
    assert rivals(["/src/a/"], ["/src/a/x.h", "/src/b/x.h"]) == ["/src/a/x.h", "/src/b/x.h"]
    assert rivals(["/src/c/"], ["/src/a/x.h", "/src/b/x.h"]) == []
