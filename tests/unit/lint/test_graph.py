from vbuild.core.dockerfile import parse
from vbuild.core.dockerfile.drawing import as_tree
from vbuild.core.dockerfile.graph import stage_graph

DOCKERFILE = """\
ARG FLAVOUR=gpu
ARG START="base-${FLAVOUR}" IMAGE
FROM ${IMAGE:-alpine:3} AS Base-GPU
FROM $START AS build
RUN --mount=type=cache,id=a"b",target=/a,sharing=locked --mount=type=cache,target=/shared \\
    --mount=from=tools:1,target=/tools make
FROM base-gpu AS test
RUN --mount=type=bind,from=BUILD,target=/b true
FROM scratch
COPY --from=1 /a /a
COPY --from=build /b /b
"""


def test_the_tree(vbuild, write):
    write("Dockerfile", DOCKERFILE)
    assert vbuild("graph").stdout.splitlines() == [
        "alpine:3",
        "└── base-gpu",
        "    ├── build",
        "    │     mount from tools:1",
        "    │     locks ab",
        "    └── test",
        "          mount from build",
        "scratch",
        "└── stage 3",
        "      COPY from build",
    ]


def test_mermaid(vbuild, write):
    write("other", DOCKERFILE.replace("id=a", "id=<a>").encode("utf-8-sig"))
    assert vbuild("graph", "other", "--format", "mermaid").stdout.split("\n    ") == [
        "flowchart TD",
        'i0(["alpine:3"])',
        'i1(["tools:1"])',
        's0["base-gpu"]',
        's1["build<br>locks #60;a#62;b"]',
        's2["test"]',
        's3["stage 3"]',
        "i0 --> s0",
        "s0 --> s1",
        "i1 -. mount .-> s1",
        "s0 --> s2",
        "s1 -. mount .-> s2",
        "s1 -. COPY .-> s3\n",
    ]


def test_with_a_manifest_the_default_is_rendered_afresh(vbuild, write):
    write("Dockerfile", DOCKERFILE)
    write("pyproject.toml", '[project]\nname = "demo"\nversion = "1"\n')
    write("versions.json", '{"format": 1, "python": ["3.12"], "cpu": {}}')
    assert "locks vbuild/demo/ccache/" in vbuild("graph").stdout


def test_a_manifest_may_name_a_hand_written_dockerfile(vbuild, write):
    write("ci/recipe", DOCKERFILE)
    write("versions.json", '{"format": 1, "python": "3.12", "cpu": {}, "dockerfile": "ci/recipe"}')
    assert vbuild("graph").stdout.startswith("alpine:3")


def test_an_unrelated_versions_file_is_no_manifest(vbuild, write):
    write("Dockerfile", DOCKERFILE)
    write("versions.json", "[]")
    assert vbuild("graph").stdout.startswith("alpine:3")


def test_a_long_chain_prints_every_stage_within_a_bounded_width():
    text = "FROM a AS s0\n" + "".join(f"FROM s{n} AS s{n + 1}\n" for n in range(1500))
    lines = as_tree(stage_graph(parse(text))).splitlines()
    assert sum("└── " in line for line in lines) == 1501
    assert max(map(len, lines)) < 110


def test_arguments_that_double_stay_small():
    text = "ARG A=x\n" + "ARG A=$A$A\n" * 100 + "FROM $A\n"
    assert len(stage_graph(parse(text))[0].base) <= 1024
