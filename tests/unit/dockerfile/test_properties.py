"""Seeded random Dockerfiles: valid ones whose mounts are known, and damaged copies of them."""

import random
import re
from functools import cache
from typing import NamedTuple

import pytest

from vbuild.core.dockerfile import cache_mounts, inject_locks, parse
from vbuild.core.errors import InputError

SEEDS = range(4)
LOCK = ",sharing=locked"
# Private-use characters that the generator leaves around each cache mount's flag.
START, END = "\ue000", "\ue001"
DECOY = "--mount=type=cache,target=/decoy"
NOISE = [
    *(bytes([byte]) for byte in b"\\`'\"\n\r\t #,=$<-{}[]\0\x0b\x1c\x85\xa0\xff"),
    *(b"\\\n", b"`\n", b"<<A", b"\nA\n", b"${", b" -- ", b"ONBUILD ", b"\xef\xbb\xbf"),
    f" {DECOY} ".encode(),
]


class Mount(NamedTuple):
    id: str
    target: str
    sharing: str | None
    editable: bool


class Generator:
    """Writes a Dockerfile, and notes what is in it without asking the parser."""

    def __init__(self, rng):
        self.rng = rng
        self.escape = rng.choice("\\\\`")
        self.newline = rng.choice(["\n", "\r\n"])
        self.mounts = []
        header = rng.choice(["", "\ufeff"]) + ("# escape=`\n" if self.escape == "`" else "")
        parts = [self.statement() for _ in range(rng.randint(1, 5))]
        marked = f"{header}FROM x\n{''.join(parts)}".removesuffix(rng.choice(["", "\n"]))
        self.marked = marked.replace("\n", self.newline)
        self.text = self.marked.replace(START, "").replace(END, "")

    def statement(self):
        if self.rng.random() < 0.7:
            return self.run()
        others = ["", f"# RUN {DECOY} \\", "ARG A=1 B", 'ENV A="\udcff é"', "FROM y AS z"]
        return self.rng.choice(others) + "\n"

    def run(self):
        deferred = self.rng.random() < 0.1
        flags = [self.flag(deferred) for _ in range(self.rng.randint(0, 3))]
        command, body = self.rng.choice(
            [
                (f"echo {DECOY}", ""),
                (f"-- {DECOY}", ""),
                ('["echo", "<<A"]', ""),
                ("<<A", f"RUN {DECOY} a {self.escape}\n A\nA\n"),
                ("cat <<-'A' 3<<B", f"\t# B\n\tA\nRUN {DECOY}\nB\n"),
            ]
        )
        words = ["ONBUILD"] * deferred + [self.any_case("run"), *flags, command]
        return self.fold(self.rng.choice([" ", "\t", "  "]).join(words)) + "\n" + body

    def flag(self, deferred):
        rng = self.rng
        if rng.random() < 0.25:
            return rng.choice(["--network=none", "--mount=type=secret,id=a", "--mount=dst=/cache"])
        kind = "$KIND" if rng.random() < 0.1 else self.any_case("cache")
        target = rng.choice(["/a", "/b c", "/d,sharing=locked", "$HOME/é", "/e=f"])
        name = rng.choice([None, "a", "b.${SCOPE}"])
        sharing = rng.choice([None] * 6 + ["locked", "shared", "private"])
        values = {"type": kind, rng.choice(["target", "dst"]): target}
        values |= {"id": name, "sharing": sharing}
        fields = [self.field(key, value) for key, value in values.items() if value]
        rng.shuffle(fields)
        self.mounts.append(Mount(name or target, target, sharing, kind != "$KIND" and not deferred))
        return f"{START}--mount={self.quote(','.join(fields))}{END}"

    def field(self, key, value):
        field = f"{self.any_case(key)}={value}"
        return f'"{field}"' if "," in value or self.rng.random() < 0.1 else field

    def quote(self, value):
        quote = self.rng.choice(["", "'", '"'])
        special = quote or ' "'
        return quote + "".join(self.escape * (char in special) + char for char in value) + quote

    def any_case(self, word):
        return self.rng.choice([word, word.upper(), word.title()])

    def fold(self, line):
        """Break a line anywhere, even within a word or a quote."""
        folded = line[0]
        for char in line[1:]:
            if self.rng.random() < 0.04 and folded[-1] not in (self.escape, START) and char != END:
                between = self.rng.choice(["", "", "\n", f"  # it's {DECOY}\n"])
                folded += self.escape + self.rng.choice(["", " \t"]) + "\n" + between
            folded += char
        return folded

    def lines(self):
        return [self.marked.count("\n", 0, m.start()) + 1 for m in re.finditer(START, self.marked)]

    def locked(self):
        shared = {
            mount.id
            for mount in self.mounts
            if mount.sharing == "shared" or not (mount.sharing or mount.editable)
        }
        locks = (LOCK * (m.sharing is None and m.id not in shared) for m in self.mounts)
        return re.sub(END, lambda _: next(locks), self.marked).replace(START, "")


def mutate(rng, text):
    data = bytearray(text.encode(errors="surrogateescape"))
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 0, 1, 5])] = rng.choice([b"", rng.randbytes(1), *NOISE])
    return data.decode(errors="surrogateescape")


@cache
def generated(seed):
    rng = random.Random(seed)
    return [Generator(rng) for _ in range(60)]


@cache
def mutants(seed):
    """Damaged files: those that still parse, and those refused, with the error."""
    rng = random.Random(seed)
    accepted, refused = [], []
    for text in [mutate(rng, each.text) for each in generated(seed) * 3]:
        try:
            parse(text)
        except InputError as error:
            refused.append((text, error))
        else:
            accepted.append(text)
    assert min(len(accepted), len(refused)) > 20
    return accepted, refused


def parsable(seed):
    return [each.text for each in generated(seed)] + mutants(seed)[0]


def holds_no_instruction(text):
    return all(line.strip()[:1] in ("", "#") for line in text.removeprefix("\ufeff").split("\n"))


def meaning(instruction):
    """An instruction less its flags and the raw text that holds them."""
    return instruction._replace(raw="", start=0, flags=())


@pytest.mark.parametrize("seed", SEEDS)
def test_the_parser_gives_back_its_input_byte_for_byte(seed):
    for text in parsable(seed):
        dockerfile, done = parse(text), 0
        assert dockerfile.with_insertions([]) == text
        for each in dockerfile.instructions:
            assert each.start >= done
            assert text.startswith(each.raw, each.start)
            assert holds_no_instruction(text[done : each.start])
            done = each.start + len(each.raw)
        assert holds_no_instruction(text[done:])


@pytest.mark.parametrize("seed", SEEDS)
def test_the_parser_finds_exactly_the_generated_mounts(seed):
    for each in generated(seed):
        found = cache_mounts(parse(each.text))
        assert [(m.id, m.target, m.sharing, m.editable) for m in found] == each.mounts, each.text
        assert [mount.line for mount in found] == each.lines(), each.text


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_input_raises_only_input_errors_with_a_line(seed):
    for text, error in mutants(seed)[1]:
        assert 1 <= int(error.where.removeprefix("Dockerfile:")) <= text.count("\n") + 1
        assert error.hint


@pytest.mark.parametrize("seed", SEEDS)
def test_injection_locks_exactly_the_expected_mounts(seed):
    for each in generated(seed):
        assert inject_locks(each.text) == each.locked()


@pytest.mark.parametrize("seed", SEEDS)
def test_injection_is_idempotent(seed):
    for text in parsable(seed):
        once = inject_locks(text)
        assert inject_locks(once) == once


@pytest.mark.parametrize("seed", SEEDS)
def test_injection_changes_nothing_but_mount_flags(seed):
    edits = 0
    for text in parsable(seed):
        locked = inject_locks(text)
        added = []
        for old, new in zip(parse(text).instructions, parse(locked).instructions, strict=True):
            if old.trigger:
                assert new.raw == old.raw
                continue
            assert meaning(new) == meaning(old)
            for before, after in zip(old.flags, new.flags, strict=True):
                if (after.name, after.value) != (before.name, before.value):
                    assert (new.keyword, after.name) == ("RUN", "mount")
                    assert after.value == before.value + LOCK
                    added.append(after.end)
        for end in reversed(added):
            locked = locked[: end - len(LOCK)] + locked[end:]
        assert locked == text
        edits += len(added)
    assert edits > 50
