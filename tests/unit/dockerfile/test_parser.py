import pytest

from vbuild.core.dockerfile import parse
from vbuild.core.errors import InputError


def first(text, header=""):
    """The first instruction of `text`, which is put into a stage."""
    whole = f"{header}FROM x\n{text}"
    dockerfile = parse(whole)
    assert all(whole.startswith(each.raw, each.start) for each in dockerfile.instructions)
    return dockerfile.instructions[1]


@pytest.mark.parametrize(
    ("header", "escape"),
    [
        ("# syntax=a\n# escape=`\n# check=skip=all\n", "`"),
        ("\ufeff#ESCAPE = ` \r\n", "`"),
        ("  # escape=`\n", "`"),
        ("\n# escape=`\n", "\\"),
        ("# generated\n# escape=`\n", "\\"),
        ("# other=1\n# escape=`\n", "\\"),
        ("#!/bin/build\n# escape=`\n", "\\"),
        ("ARG a\n# escape=`\n", "\\"),
        ("# escape=\n", "\\"),
        ("# a comment continues nothing \\\n", "\\"),
    ],
)
def test_directives(header, escape):
    dockerfile = parse(header + "FROM x")
    assert dockerfile.instructions[-1].raw == "FROM x"
    assert dockerfile.escape == escape
    assert dockerfile.text == header + "FROM x"


@pytest.mark.parametrize(
    ("text", "arguments", "end_line"),
    [
        ("RUN a \\\n  b\n", "a   b", 3),
        ("RUN a\\ \t\r\nb\r\r\n", "ab", 3),
        ("R\\\nuN a", "a", 3),
        ("\\\n\\\n run a", "a", 4),
        ("RUN 'a\\\n # note \\\n\n \t\nb'\n", "'ab'", 6),
        ("RUN a \\\\\nRUN b", "a \\\\", 2),
        ("RUN a \\\\\\\nRUN b", "a \\\\\\", 2),
        ("RUN a # not a comment", "a # not a comment", 2),
        ("RUN a \\", "a", 2),
        ("RUN a \\\n# note\n", "a", 3),
        ("RUN a\rb\fc\x85d\u2028e\udcff\x1c\n", "a\rb\fc\x85d\u2028e\udcff\x1c", 2),
        ("\u3000RUN\ta", "a", 2),
    ],
)
def test_lines(text, arguments, end_line):
    run = first(text)
    assert (run.keyword, run.arguments, run.line, run.end_line) == ("RUN", arguments, 2, end_line)


def test_a_backtick_escape_takes_over_from_the_backslash():
    run = first("RUN --a=C:\\x` y `\n dir C:\\\nRUN b", header="# escape=`\n")
    assert (run.flag_values("a"), run.arguments) == (["C:\\x y"], "dir C:\\")


@pytest.mark.parametrize(
    ("text", "flags", "arguments"),
    [
        ("RUN --a=1 --b --c= x", [("a", "1"), ("b", None), ("c", "")], "x"),
        ("RUN x --a=1", [], "x --a=1"),
        ("RUN --a=1 -- --b=2", [("a", "1")], "--b=2"),
        ("RUN -a --b", [], "-a --b"),
        ("RUN '--a' x", [], "'--a' x"),
        ("RUN --'a'=\"1 '\"2 x", [("a", "1 '2")], "x"),
        ("RUN --a=1\\ 2 x", [("a", "1 2")], "x"),
        ("RUN --a='1\\'2' x", [("a", "1'2")], "x"),
        ("RUN --a='1 x", [("a", "1 x")], ""),
        ("RUN -\\\n-a=\\\n# note\n1 x", [("a", "1")], "x"),
        ("COPY --from=b --link a b", [("from", "b"), ("link", None)], "a b"),
        ("FROM --platform=$P y", [("platform", "$P")], "y"),
    ],
)
def test_flags(text, flags, arguments):
    instruction = first(text)
    assert [(flag.name, flag.value) for flag in instruction.flags] == flags
    assert instruction.arguments == arguments


def test_flags_know_their_place_in_the_file():
    text = "\ufeffFROM --p=1 x\r\nRUN \\\r\n  --a=b\\\r\n# note\r\nc\\\r\n --d x"
    flags = [flag for each in parse(text).instructions for flag in each.flags]
    assert [(flag.line, text[flag.end :]) for flag in flags] == [
        (1, text.partition("--p=1")[2]),
        (3, text.partition("--a=b\\\r\n# note\r\nc")[2]),
        (6, " x"),
    ]


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ('RUN --a=1 ["a", \\\n "b c"]', ("a", "b c")),
        ("CMD []", ()),
        ('HEALTHCHECK --retries=1 CMD ["a"]', ("a",)),
        ('RUN ["a", "<<EOF"]', ("a", "<<EOF")),
        ("RUN ['a']", None),
        ("RUN [ -f a ] && b", None),
        ("RUN [NaN]", None),
        pytest.param("RUN " + "[" * 50_000, None, id="deep"),
        ('USER ["a"]', None),
    ],
)
def test_json_form(text, items):
    assert first(text).json == items


@pytest.mark.parametrize(
    ("text", "declared"),
    [
        ("ARG a b= c=1=2", [("a", None, 2), ("b", "", 2), ("c", "1=2", 2)]),
        ("ENV a=\"1 \\\" 2\" \\\n b='\\' c=\\ 3", [
            ("a", '"1 \\" 2"', 2), ("b", "'\\'", 3), ("c", "\\ 3", 3)
        ]),
        ("env a  1 b=2", [("a", "1 b=2", 2)]),
        ("LABEL a=1", [("a", "1", 2)]),
        ("RUN a=1", []),
    ],
)  # fmt: skip
def test_declarations(text, declared):
    assert list(first(text).declarations) == declared


@pytest.mark.parametrize(
    ("text", "heredocs"),
    [
        ("RUN <<A\n# a \\\n\nRUN b\nA", [("A", "# a \\\n\nRUN b\n")]),
        ("RUN <<A\r\nb\r\n A\r\nA \r\n\tA\r\nA\r\n", [("A", "b\r\n A\r\nA \r\n\tA\r\n")]),
        ("RUN <<-A\n\tb\n A\n\t\tA\n", [("A", "\tb\n A\n")]),
        ("COPY <<A \\\n <<B /\nB\nA\nA\nB\n", [("A", "B\n"), ("B", "A\n")]),
        ("ADD 3<<A /\nA", [("A", "")]),
        ("RUN cat << A >b\nA", [("A", "")]),
        ("RUN << -A\n-A", [("-A", "")]),
        ("RUN <<A>b\nA>b", [("A>b", "")]),
        ("RUN <<'a b'\\'\"\\$\"\na b'$", [("a b'$", "")]),
        ("RUN <<$A\n$A", [("$A", "")]),
        ('RUN "${a:-"}"}" ${b/c/d} $${ <<A\nA', [("A", "")]),
        ("RUN echo $((1 << 2))\n2))", [("2))", "")]),
        ("ONBUILD RUN <<A\nb\nA", [("A", "b\n")]),
        ("RUN cat<<A", []),
        ("RUN cat <<<A", []),
        ("RUN cat \"<<A\" ' <<B' \\<<C", []),
        ("RUN <<- A", []),
        ("RUN <<''", []),
        ("RUN <<A 'open", []),
        ("RUN <<A ${b^^}", []),
        pytest.param("RUN <<A " + '"${a:-' * 5000, [], id="deep"),
        ("CMD <<A", []),
    ],
)
def test_heredocs(text, heredocs):
    instruction = first(text)
    assert [(heredoc.name, heredoc.body) for heredoc in instruction.heredocs] == heredocs
    assert instruction.raw == text


def test_heredocs_end_their_instruction():
    run = first("RUN <<A <<-'B'\na\nA\nb\nB\nRUN c")
    assert run.heredocs == (("A", "a\n"), ("B", "b\n"))
    assert run.end_line == 6


def test_onbuild_holds_an_instruction():
    onbuild = first('onbuild \\\n run --a=1 ["b"]')
    trigger = onbuild.trigger
    assert (onbuild.keyword, onbuild.flags) == ("ONBUILD", ())
    assert (trigger.keyword, trigger.line, trigger.json) == ("RUN", 3, ("b",))
    assert trigger.flag_values("a") == ["1"]


def test_stages():
    dockerfile = parse("ARG B=x\nFROM $B as Base\nRUN a\nFROM BASE\nFROM last AS last\n")
    assert [each.declarations[0].name for each in dockerfile.preamble] == ["B"]
    assert [(*stage[:4], len(stage.instructions)) for stage in dockerfile.stages] == [
        (0, "base", "$B", None, 2),
        (1, None, "BASE", 0, 1),
        (2, "last", "last", None, 1),
    ]


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        ("", 1, "no instructions"),
        ("# note\n\n", 1, "no instructions"),
        ("# check=a\n# CHECK=b\nFROM x", 2, "given twice"),
        ("# escape=/\nFROM x", 1, "backtick"),
        ("FROM x\nRUN <<A\nb\n A\n", 2, "never ends"),
        ('FROM x\nCMD ["a", 1]', 2, "only strings"),
        pytest.param(f"FROM x\nCMD [{'1' * 5000}]", 2, "only strings", id="long number"),
        ("FROM x\nENV a", 2, "no value"),
        ("FROM x\nENV a=1 \\\n b", 3, "no value"),
        ("FROM x\nARG", 2, "no arguments"),
        ("FROM x\nONBUILD ONBUILD RUN a", 2, "cannot defer"),
        ("FROM x\nCOPPY a b", 2, 'Did you mean "COPY"'),
        ("FROM x\nRUN a\n && b", 3, "line above"),
        ("FROM x\n\\", 2, "unknown instruction"),
        ("FROM x\n\ufeffRUN a", 2, "unknown instruction"),
        ("FROM x".encode("utf-16").decode(errors="surrogateescape"), 1, "UTF-16"),
        ("RUN a\nFROM x", 1, "before the first FROM"),
        ("FROM x # note", 1, "FROM takes"),
        ("FROM x AS 1st", 1, "cannot name a stage"),
        ("FROM x\nRUN --MOUNT=type=cache a", 2, "lower case"),
        ("FROM x\nRUN \\\n --mount type=cache a", 3, "no value"),
        ("FROM x\nRUN --mount='target=\"/a\"' a", 2, "stray double quote"),
        ("FROM x\nRUN --mount='\"target=/a' a", 2, "stray double quote"),
        pytest.param("FROM x\nRUN " + "é" * 32_766, 2, "65,535 bytes", id="long line"),
    ],
)
def test_errors_name_the_line_and_the_cure(text, line, says):
    with pytest.raises(InputError, match=says) as caught:
        parse(text, "ci/Dockerfile")
    assert caught.value.where == f"ci/Dockerfile:{line}"
    assert caught.value.hint


def test_the_longest_line_is_accepted():
    assert len(first("RUN " + "\udcff" * 65_531 + "\n").raw) == 65_536


def test_another_frontend_may_have_its_own_instructions():
    assert first("INCLUDE a", header="# syntax=example.com/plus\n").keyword == "INCLUDE"
    with pytest.raises(InputError, match="unknown instruction"):
        first("INCLUDE a", header="# syntax=docker/dockerfile:1\n")
