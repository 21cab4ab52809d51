import pytest

from vbuild.core.dockerfile import cache_mounts, parse


def mounts(*values):
    runs = "".join(f"RUN --mount={value} a\n" for value in values)
    return cache_mounts(parse(f"FROM x\n{runs}"))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("type=cache,target=/a", ("/a", "/a", None, "shared")),
        ("DST=/a,ro,Type=CACHE,ID=B,Sharing=Locked", ("B", "/a", "Locked", "locked")),
        ("type=cache,destination=//a/./b/../c/,id=", ("/a/c", "//a/./b/../c/", None, "shared")),
        ("type=bind,type=cache,target=/a,dst=/b=c", ("/b=c", "/b=c", None, "shared")),
        ('type=cache,\'"target=/a,""b"\'', ('/a,"b', '/a,"b', None, "shared")),
        ('type=cache,\\"dst=/a,sharing=x\\"', ("/a,sharing=x", "/a,sharing=x", None, "shared")),
        ('type=cache,"target=/a,sharing=private"', ("/a", "/a", "private", "private")),
        ("type=cache,id=a.${B},target=$C,sharing=$D", ("a.${B}", "$C", "$D", "$D")),
    ],
)
def test_fields(value, expected):
    (mount,) = mounts(value)
    assert (mount.id, mount.target, mount.sharing, mount.mode) == expected
    assert (mount.line, mount.editable) == (2, True)


@pytest.mark.parametrize("value", ["target=/a", "type=secret,id=cache", "type=cache,type=tmpfs"])
def test_other_types_are_not_caches(value):
    assert mounts(value) == []


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("target=/x/", "id=/x,target=/y", True),
        ("id=a", "id=a,sharing=locked,ro,source=/b,from=scratch", True),
        ("id=a,uid=0", "id=a,mode=0755", True),
        ("id=a", "id=a,uid=1,src=b", True),
        ("id=a", "id=a,uid=0", False),
        ("id=a,gid=1", "id=a,gid=2", False),
        ("id=a", "id=a,from=b", False),
        ("id=/x/", "target=/x/", False),
    ],
)
def test_identity(one, other, same):
    first, second = mounts(f"type=cache,{one}", f"type=cache,{other}")
    assert (first.key == second.key) is same


def test_a_relative_target_is_one_cache_under_every_workdir():
    run = "RUN --mount=type=cache,target=./build a\n"
    text = f'FROM x AS a\nWORKDIR "/src"\n{run}FROM a\nWORKDIR sub\n{run}FROM x\n{run}'
    assert [(m.id, m.path, m.stage.number) for m in cache_mounts(parse(text))] == [
        ("build", "/src/build", 0),
        ("build", "/src/sub/build", 1),
        ("build", "build", 2),
    ]
