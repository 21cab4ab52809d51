import pytest

from vbuild.commands.lint.files import Kind
from vbuild.commands.lint.scripts import read_script

BUILD = "docker build --build-arg A=1 ."


@pytest.fixture
def read(write):
    def read(text, kind=Kind.SHELL, warnings=None):
        builds = read_script(write("file", text), kind, [] if warnings is None else warnings).builds
        return [(name, *argument) for build in builds for name, argument in build.arguments.items()]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "DOCKER_BUILDKIT=1 sudo -E docker build --pull --build-arg=A=1 . 2>&1 | tee log",
        "retry 3 /usr/bin/docker --context x buildx --builder y build --build-arg 'A=1' .",
        'if podman build --build-arg A="1" .; then :; fi',
        'id="$(docker image build -q --build-arg "A=1" .)"',
        f'bash -c "cd x && {BUILD}"',
        'V=1; docker build --build-arg "A=${V}" .',
        'args=(--build-arg A=1); docker build "${args[@]}" .',
        f"echo $((1 << n)) a#b; {BUILD} # --build-arg B=2",
    ],
)
def test_forms_of_a_build(read, text):
    assert read(text) == [("A", "1", 1)]


@pytest.mark.parametrize(
    "text",
    [
        f"# {BUILD}",
        f"echo {BUILD}",
        f'help="run\n{BUILD}\n"',
        f"cat <<-'EOF'\n\t{BUILD}\n\tEOF",
        "docker compose build --build-arg A=1",
        "docker run image build --build-arg A=1",
    ],
)
def test_what_is_not_a_build(read, text):
    assert read(text) == []


def test_lines_are_counted_through_heredocs_and_continuations(read):
    text = "cat <<EOF\nit's\nEOF\ndocker build \\\n  --build-arg A=1 \\\n  --build-arg \\\n B=2 ."
    assert read(text) == [("A", "1", 5), ("B", "2", 7)]


def test_a_value_that_depends_on_a_branch_is_not_known(read):
    assert read("V=1\n[ -n x ] && V=2\ndocker build --build-arg A=$V .") == [("A", None, 3)]
    text = 'a=(\n --build-arg A=1\n)\nx && a+=(--build-arg B=2)\ndocker build "${a[@]}" .'
    assert read(text) == [("A", None, 2), ("B", None, 4)]


YAML = """\
env:
  V: 3.10
steps:
  - label: café ☕
    commands:
      - "docker build --build-arg A=\\"$$V\\" ."
      - |
        docker build \\
          --build-arg B=2 .
      - >
        docker build
        --build-arg C=3
        .
  - uses: docker/build-push-action@v6
    with:
      build-args: |
        D=${{ env.V }}
        E=${{ matrix.e }}
---
script: !custom docker build --build-arg F=6 .
"""
IN_YAML = [
    *[("A", "3.10", 6), ("B", "2", 9), ("C", "3", 12)],
    *[("D", "3.10", 17), ("E", None, 18), ("F", "6", 20)],
]
MARKDOWN = f"""\
It's `{BUILD}` in prose.

    ```console
    $ docker build \\
    >   --build-arg B=2 .
    ```

````python
```
{BUILD}
````
> ~~~
> docker build --build-arg C=<version> .
> ~~~
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_files_as_people_save_them(read, encoding, end):
    def saved(text):
        return text.replace("\n", end).encode(encoding)

    assert read(saved(YAML), Kind.YAML) == IN_YAML
    assert read(saved(MARKDOWN), Kind.MARKDOWN) == [("B", "2", 5), ("C", None, 13)]
    assert read(saved("docker\tbuild \\\n\t--build-arg A=1 .\n")) == [("A", "1", 2)]


def test_a_key_given_twice_is_read_both_times(read):
    assert read(f"run: {BUILD}\nrun: {BUILD}\n", Kind.YAML) == [("A", "1", 1), ("A", "1", 2)]


def test_what_is_not_yaml_is_read_line_by_line_with_a_warning(read):
    warnings = []
    assert read(f'steps:\n\t- run: "{BUILD}"\n', Kind.YAML, warnings) == [("A", "1", 2)]
    assert warnings[0].startswith("file:2: not valid YAML")


def test_yaml_aliases_are_not_expanded(read):
    rows = [f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]" for n in range(40)]
    assert read("\n".join([f"a0: &a0 {BUILD}", *rows]), Kind.YAML) == [("A", "1", 1)]


def test_deep_nesting_is_no_crash(read):
    warnings = []
    assert read("[" * 500 + f"\n{BUILD}", Kind.YAML, warnings) == [("A", "1", 2)]
    assert "nested over 100 deep" in warnings[0]
    assert read("$(" * 5000 + f"\n{BUILD}") == [("A", "1", 2)]
