"""Generate small builds, edit them at random, and hold each rebuild against a cold one.

`python -m tests.support.random_builds SECONDS [FIRST_SEED]` does so for that long.
"""

import random
import shlex
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

from tests.support.replaying import Bench
from vbuild.container.observe.observer import build_observer

_SOURCES = ("a", "b", "c", "d/e", "d/f", "d/g/h", "link", "to_d/e", "tool")
_MADE = ("x", "y", "z", "d/w", "out/u", "out/v", "out")
# In each step, {i} and {j} are any paths, {s} is a source, and {o} is a path to write.
_STEPS = (
    # Probes.
    "if [ -e {i} ]; then echo yes; else echo no; fi >{o}",
    "if [ -s {i} ] && [ ! -L {j} ]; then echo full; fi",
    "if [ -x {i} ]; then ./{i} >{o}; fi",
    "if [ {s} -nt a ]; then echo newer >{o}; fi",
    "stat -c '%F %a %h' {s} >{o}",
    "grep -q 1 {i} && echo found",
    "readlink -f {i} >{o}",
    # Generators.
    "cat {i} {j} >{o}",
    "tr 0-4 5-9 <{i} >{o}; echo made {o} >&2",
    "mkdir -p out && cp {i} out/u",
    "cp -p {s} {o}",
    "gzip -c input >{o}",
    "cat {i} >tmp && mv tmp {o}; rm -f tmp",
    "cat {i} >$IMAGE/file",
    "cat $IMAGE/file >{o}; ls $IMAGE",
    "echo $SETTING >{o}",
    # Appends and edits in place.
    "cat {s} >>{o}",
    "echo line >>{i}",
    "sed -i s/1/2/ {i}",
    "chmod +x {i}",
    "truncate -s 1 {i}",
    # Links.
    "ln -sfn {i} {o}",
    "ln -f {i} {o}",
    "cp -P link {o}",
    # Globs and listings.
    "cat d/* >{o}",
    "echo * out/*",
    "names=$(find d -type f | sort); echo $names >{o}",
    "cp -rT d/g out",
    # Moves and removals.
    "rm -rf {i}",
    "mv {i} {o}",
    "mv d/g out",
    "rmdir out",
    "rm -rf out; ln -s d out",
)
# These run side by side, so each writes only its own output and a log that is sorted afterwards.
_RULES = (
    "cat {inputs} >{o}",
    "cat {inputs} >>{o}",
    "cat {inputs} >{o}; echo {o} >>log",
    "(cat {inputs}; cat {s} || true) >{o} 2>&1",
    "cat {inputs} >{o}.tmp && mv {o}.tmp {o}",
    "cat {inputs} >{o}.tmp && cp -p {o}.tmp {o}",
    "mkdir -p shared && cat {inputs} >shared/{o} && cp shared/{o} {o}",
)


class RandomBuild:
    def __init__(self, bench, seed):
        self._bench, self._random = bench, random.Random(seed)
        bench.sources = {name: self._text() for name in _SOURCES[:6]}
        bench.sources |= {"link": ("link", "a"), "to_d": ("link", "d"), "input": "1\n"}
        bench.sources["tool"] = "#!/bin/sh\ncat b\n"
        self._steps = [self._step() for _ in range(self._random.randint(3, 8))]
        self._rules = [self._rule(number) for number in range(self._random.randint(0, 4))]
        self._tool, self._is_nested = self._random.choice(["make", "ninja"]), seed % 3 == 0
        self._env = {"SETTING": "1", "IMAGE": str(bench.image)}

    def _text(self):
        return f"{self._random.choice([1, 2, 3, 10, 11])}\n"

    def _step(self):
        pick = self._random.choice
        paths = {name: pick(_SOURCES + _MADE) for name in "ij"}
        step = pick(_STEPS).format(**paths, s=pick(_SOURCES), o=pick(_MADE + _SOURCES[:2]))
        # The script itself opens the file of a redirection outside the quotes.
        outside = pick(["", "", "", " >outer", " <input", " | cat", " 2>&1"])
        return f"sh -c {shlex.quote(f'{step}; true')}{outside}"

    def _rule(self, number):
        earlier = ["input", *(f"o{other}" for other in range(number))]
        inputs = " ".join(self._random.sample(earlier, self._random.randint(1, len(earlier))))
        recipe = self._random.choice(_RULES)
        return inputs, recipe.format(inputs=inputs, o=f"o{number}", s=self._random.choice(_SOURCES))

    def edit(self):
        bench, pick = self._bench, self._random.choice
        name, at = pick([*_SOURCES[:6], "d/new", "input"]), self._random.randrange(len(self._steps))
        match self._random.randrange(11):
            case 0 | 1 | 2:
                bench.sources[name] = self._text()
            case 3 if name != "input":
                bench.sources.pop(name, None)
            case 4:
                bench.times[name] = self._random.randint(0, 3)
            case 5:
                bench.sources["link"] = "link", pick(_SOURCES[:6] + _MADE)
            case 6:
                bench.sources[name] = f"#!/bin/sh\necho {self._text()}"
            case 7:
                self._steps[at] = self._step()
            case 8:
                self._steps.insert(self._random.randrange(len(self._steps)), self._steps.pop(at))
            case 9 if self._rules:
                self._rules[at % len(self._rules)] = self._rule(at % len(self._rules))
            case _:
                self._env["SETTING"] = self._text().strip()

    def _script(self):
        rules = list(enumerate(self._rules))
        names = " ".join(f"o{number}" for number, _ in rules)
        self._bench.sources["Makefile"] = f"all: {names}\n" + "".join(
            f"o{number}: {inputs}\n\t@{recipe}\n" for number, (inputs, recipe) in rules
        )
        self._bench.sources["build.ninja"] = "".join(
            f"rule r{number}\n  command = {recipe}\nbuild o{number}: r{number} {inputs}\n"
            for number, (inputs, recipe) in rules
        )
        tool = {"make": "make -sj3", "ninja": "ninja --quiet -j3"}[self._tool]
        first = f"sh -c '{tool}; true'" if self._is_nested else tool
        # The second run of the tool shows whether the first left the right times.
        last = [first, f"{tool} >/dev/null", "touch log; sort -o log log"] if rules else []
        return "\n".join([*self._steps, *last])

    def check(self):
        """Return how many commands were replayed."""
        script = self._script()
        warm, cold = self._bench.build(script, self._env), self._bench.cold(script, self._env)
        names = warm.files.keys() | cold.files.keys()
        files = {n: (warm.files.get(n), cold.files.get(n)) for n in names}
        different = {name: both for name, both in files.items() if both[0] != both[1]}
        assert warm.effects == cold.effects, (script, different, warm.effects[:3], cold.effects[:3])
        return warm.session.tally.replayed


def check_seed(bench, seed, edits=6):
    build = RandomBuild(bench, seed)
    replayed = build.check()
    for _ in range(edits):
        build.edit()
        replayed += build.check()
    return replayed


def main():
    end, replayed = time.monotonic() + float(sys.argv[1]), 0
    first = int(sys.argv[2]) if sys.argv[2:] else 0
    with tempfile.TemporaryDirectory() as programs:
        build_observer("cc", Path(programs))
        for seed in count(first):
            with tempfile.TemporaryDirectory() as root:
                try:
                    replayed += check_seed(Bench(Path(root), Path(programs)), seed)
                except AssertionError as error:
                    raise SystemExit(f"Seed {seed} failed:\n{error}") from error
            if time.monotonic() > end:
                break
    print(f"Seeds {first} to {seed} passed, and {replayed} commands were replayed.")


if __name__ == "__main__":
    main()
