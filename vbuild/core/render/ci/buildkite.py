"""Renders the Buildkite pipeline."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

from vbuild.core.manifest.steps import IMAGES, PUBLISH, WHEELS, job_name
from vbuild.core.plan import Selection, Target, by_group, grouped, select
from vbuild.core.project.git import top_of
from vbuild.core.render.ci import common
from vbuild.core.render.ci.common import IMAGE_RESULTS, SHARD_FOLDER, UNTRUSTED_SCOPE, OwnStep, Plan

_MOST_JOBS = 500
# The branch name alone proves nothing: a fork's pull request can come from a branch of any name.
_PUBLISHES = (
    "build.pull_request.id == null && "
    "(build.branch == pipeline.default_branch || build.tag != null)"
)
# The same condition in shell. Other branches are untrusted, because a build of a branch may not
# know that it belongs to a pull request.
_IS_TRUSTED = (
    '[ "${BUILDKITE_PULL_REQUEST:-false}" = false ] && { [ -n "${BUILDKITE_TAG:-}" ] || '
    '[ "${BUILDKITE_BRANCH:-}" = "${BUILDKITE_PIPELINE_DEFAULT_BRANCH:-.}" ]; }'
)
_UNTRUSTED = f"export VBUILD_CACHE_SCOPE={UNTRUSTED_SCOPE}"
_SCOPE = f"{_IS_TRUSTED} || {_UNTRUSTED}"
# The agent fetches a commit without any tag.
_FETCH_TAGS = "git fetch --quiet --force --tags origin"
_EXPORT_TAG = 'export VBUILD_RELEASE_TAG="${BUILDKITE_TAG:-}"'
_ON_A_TAG = f'if [ -n "${{BUILDKITE_TAG:-}}" ]; then {_FETCH_TAGS}; {_EXPORT_TAG}; fi'
_LOST_AGENT: list[dict[str, object]] = [
    {"exit_status": -1, "signal_reason": "none"},
    {"signal_reason": "agent_stop"},
]
_TAG_OR_PREVIEW = (
    'if [ -n "${BUILDKITE_TAG:-}" ]; then set -- --release-tag "$BUILDKITE_TAG"; '
    "else set -- --preview; fi"
)
_ANNOTATE = 'buildkite-agent annotate --context "vbuild-report-${BUILDKITE_STEP_ID:-}"'
_WHEELS, _CHECK_RELEASE = "dist/*.whl", "check-release"
# An empty "$@" means an untrusted build, whose shards uploaded their objects as artifacts.
_TAKE_SHARDS = """\
if [ $# = 0 ]; then
  for key in {keys}; do
    {download} --step "$key" || true
  done
  set -- --cache-from=type=local,src={folder}
fi"""


def _key(*parts: str) -> str:
    """Return a step key. Buildkite's server rejects dots, though its schema allows them."""
    return "-".join(parts).replace(".", "_")


def escaped(command: str) -> str:
    """Escape a command, so that `pipeline upload` does not substitute its variables."""
    if re.search(r"(?<!\\)(\\\\)*\\\$", command):
        # The upload has no way to write a backslash before a dollar, so printf makes them.
        octal = command.replace("\\", r"\0134").replace("$", r"\0044")
        command = f'eval "$(printf %b {shlex.quote(octal)})"'
    return command.replace("$", "$$")


def _folder_in_checkout(plan: Plan) -> str:
    root = plan.manifest.root
    return os.path.relpath(root, top_of(root))


class _Pipeline:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._ci = plan, plan.ci
        # A step starts at the top of the checkout, and the paths of artifacts start there too.
        self._folder = _folder_in_checkout(plan)
        self._builds, self._groups = common.by_wheel(plan.targets), by_group(plan.targets)
        self._pushes = list(grouped(plan.pushed, lambda t: (t.group, t.python)).values())
        self._tests = common.by_variant(plan.gpu_tested, _MOST_JOBS // 4)
        self._sharded = plan.sharded(_MOST_JOBS // 2)
        self._numbers = range(1, self._ci.shards + 1)
        # The four single jobs are the two checks, the publishing and the join.
        fixed = len(self._tests) + 2 * len(plan.own_steps) + 4
        fixed += len(self._sharded) * self._ci.shards
        if len(self._builds) + len(self._pushes) + fixed > _MOST_JOBS:
            most = (_MOST_JOBS - fixed) // 2
            self._builds = common.by_variant(plan.targets, most)
            self._pushes = common.by_variant(plan.pushed, most)
        self._built_by = {t.name: _key("build", job[0].name) for job in self._builds for t in job}
        self._gates = [_key("test", job[0].name) for job in self._tests]
        publishes = plan.runs_after or any(PUBLISH in own.follows for own in plan.own_steps)
        if publishes and self._wheel_builds(plan.targets) and not plan.manifest.converted:
            self._gates.append(_CHECK_RELEASE)
        self._push_keys = [_key("push", job[0].name) for job in self._pushes]
        # The steps that must pass before the wheels are published.
        self._wheel_keys = [*dict.fromkeys(self._built_by.values()), *self._gates]

    def steps(self) -> list[dict[str, Any]]:
        plan = self._plan
        # The steps that compile nothing run on x86_64, unless no target does.
        arch = "x86_64" if any(t.arch == "x86_64" for t in plan.targets) else plan.targets[0].arch
        variants: dict[str, list[dict[str, Any]]] = {}
        for job in self._sharded:
            shards = (self._shard(job, number) for number in self._numbers)
            variants.setdefault(job[0].variant.name, []).extend(shards)
        for make, jobs in (
            (self._build, self._builds),
            (self._test, self._tests),
            (self._push, self._pushes),
        ):
            for job in jobs:
                variants.setdefault(job[0].variant.name, []).append(make(job))
        return [
            self._step("Check", "check", arch, plan.check_commands()),
            *({"group": name, "key": _key(name), "steps": own} for name, own in variants.items()),
            *([self._check_release(arch)] if _CHECK_RELEASE in self._gates else []),
            *([self._publish(arch)] if plan.runs_after else []),
            *([self._join(arch)] if plan.joins_images else []),
            *(step for own in plan.own_steps for step in self._own(own, arch)),
        ]

    def _step(
        self, label: str, key: str, kind: str, commands: Sequence[str], **more: Any
    ) -> dict[str, Any]:
        """`kind` is a key of "ci.queues"."""
        start = [] if self._folder == "." else [f"cd -- {shlex.quote(self._folder)}"]
        if source := self._ci.install:
            start += [
                "vbuild_env=$(mktemp -d) && trap 'rm -rf \"$vbuild_env\"' EXIT",
                *common.install_commands(shlex.quote(source)),
                'export PATH="$vbuild_env/bin:$PATH"',
            ]
        queue = self._ci.queues.get(kind)
        return {
            "label": label,
            "key": key,
            **({"agents": {"queue": queue.replace("$", "$$")}} if queue else {}),
            "commands": [escaped(line) for line in (*start, *self._ci.before, *commands)],
            "timeout_in_minutes": self._ci.timeout_minutes,
            "retry": {"automatic": [{**rule, "limit": 2} for rule in _LOST_AGENT]},
            **more,
        }

    def _artifacts(self, *patterns: str) -> dict[str, list[str]]:
        paths = (os.path.normpath(f"{self._folder}/{pattern}") for pattern in patterns)
        return {"artifact_paths": [path.replace("$", "$$") for path in paths]} if patterns else {}

    def _download(self, pattern: str, folder: str = "") -> str:
        """Return the command that puts artifacts back in their place, or else under `folder`."""
        path = os.path.normpath(f"{self._folder}/{pattern}")
        # The agent merges a destination's last folder with an artifact's first, if they have one
        # name. The checkout may have that name, so always go to the folder that does.
        first = os.path.relpath(f"/{self._folder.partition('/')[0]}", f"/{self._folder}")
        return shlex.join(["buildkite-agent", "artifact", "download", path, folder or first])

    def _wheel_builds(self, targets: Sequence[Target]) -> list[str]:
        return self._build_keys([target for target in targets if target.makes_wheel])

    def _download_wheels(self, targets: Sequence[Target]) -> list[str]:
        """Name each step: several may upload a pure wheel, and the agent refuses to choose."""
        return [f"{self._download(_WHEELS)} --step {key}" for key in self._wheel_builds(targets)]

    def _publishing(self, key: str) -> dict[str, Any]:
        group = f"{self._plan.project}/{key}"
        return {"if": _PUBLISHES, "concurrency": 1, "concurrency_group": group}

    def _build_keys(self, targets: Sequence[Target]) -> list[str]:
        return list(dict.fromkeys(self._built_by[target.name] for target in targets))

    def _build_command(self, targets: Sequence[Target]) -> str:
        sources = self._plan.caches(self._ci.cache)[0] if self._ci.cache else []
        flags = [f"--cache-from={cache}" for cache in sources]
        return shlex.join(["vbuild", "build", *self._plan.selecting(targets), *flags])

    def _choose_flags(self, otherwise: str = "") -> str:
        """Put the flag that writes the shared cache into "$@", or else `otherwise`."""
        other = f"set -- {otherwise}".strip()
        if not self._ci.cache:
            return f"{other}; {_SCOPE}"
        write = shlex.quote(f"--cache-to={self._plan.caches(self._ci.cache)[1]}")
        return f"if {_IS_TRUSTED}; then set -- {write}; else {other}; {_UNTRUSTED}; fi"

    def _shard(self, targets: Sequence[Target], number: int) -> dict[str, Any]:
        group, shard = targets[0].group, f"{number}/{self._ci.shards}"
        flags = f'--shard={shard} {common.time_limit(self._ci.timeout_minutes)} "$@"'
        return self._step(
            f"{group}, shard {shard}",
            _key("shard", group, str(number)),
            targets[0].arch,
            [
                self._choose_flags(f"--cache-to=type=local,dest={SHARD_FOLDER}"),
                _ON_A_TAG,
                f"{self._build_command(targets)} {flags}",
            ],
            depends_on="check",
            **self._artifacts(f"{SHARD_FOLDER}/*/*"),
            # If a shard fails, the build step compiles its files instead.
            soft_fail=True,
        )

    def _build(self, targets: Sequence[Target]) -> dict[str, Any]:
        groups = {job[0].group for job in self._sharded} & {target.group for target in targets}
        shards = [_key("shard", name, str(n)) for name in sorted(groups) for n in self._numbers]
        start, command = [_SCOPE], self._build_command(targets)
        if self._ci.cache or shards:
            start, command = [self._choose_flags()], f'{command} "$@"'
        if shards:
            values = {"folder": SHARD_FOLDER, "download": self._download(f"{SHARD_FOLDER}/*/*")}
            start.append(_TAKE_SHARDS.format(keys=" ".join(shards), **values))
        makes_wheels = any(target.makes_wheel for target in targets)
        report = shlex.join(["vbuild", "report", *self._plan.selecting(targets)])
        return self._step(
            targets[0].name,
            _key("build", targets[0].name),
            targets[0].arch,
            [
                *start,
                _ON_A_TAG,
                "set +e",
                " ".join([command, *self._plan.verify_flags]),
                "status=$?",
                f"{report} {common.AS_REPORT} | {_ANNOTATE}",
                'exit "$status"',
            ],
            depends_on=["check", *shards] if shards else "check",
            **self._artifacts(*([_WHEELS] if makes_wheels else []), common.REPORT_PAGE),
        )

    def _test(self, targets: Sequence[Target]) -> dict[str, Any]:
        words = ["vbuild", "test", *self._plan.selecting(targets), *self._plan.test_flags(targets)]
        return self._step(
            f"Test {targets[0].family} on a GPU",
            _key("test", targets[0].name),
            "gpu",
            [_SCOPE, *self._download_wheels(targets), shlex.join(words)],
            depends_on=self._build_keys(targets),
        )

    def _push(self, targets: Sequence[Target]) -> dict[str, Any]:
        """One step pushes all of a target's images, so that they share their layers."""
        name, build = targets[0].name, self._build_command(targets)
        key, pushes = _key("push", name), {}
        for package, image in self._plan.images_to_push(targets):
            result = f"{IMAGE_RESULTS}/{'-'.join(filter(None, [name, package, image]))}.json"
            flags = f" --package={package}" if package else ""
            flags += f" --image-name={image}" if image else ""
            pushes[result] = f"{build}{flags} --from-wheels=dist --push --json > {result}"
        # An image may hold the wheels of other packages, which other steps of its variant build.
        wheels = list(targets)
        if self._plan.manifest.document.packages:
            wheels = [other for target in targets for other in self._groups[target.group]]
        needs = [*self._build_keys(wheels), *self._gates]
        return self._step(
            f"Push {name}",
            key,
            targets[0].arch,
            [
                _FETCH_TAGS,
                _EXPORT_TAG,
                f"mkdir -p {IMAGE_RESULTS}",
                *self._download_wheels(wheels),
                *pushes.values(),
            ],
            depends_on=needs[0] if len(needs) == 1 else needs,
            **self._artifacts(*pushes),
            **self._publishing(key),
        )

    def _check_release(self, arch: str) -> dict[str, Any]:
        plan, keys = self._plan, self._wheel_builds(self._plan.targets)
        # Each step's wheels get a folder, so that two of one name are compared.
        downloads = (
            f"mkdir -p dist/{key} && {self._download(_WHEELS, f'dist/{key}')} --step {key}"
            for key in keys
        )
        is_whole = len(plan.targets) == len(select(plan.manifest, Selection(all=True)))
        words = [
            "vbuild",
            "release",
            "dist",
            *plan.flags(),
            *([] if is_whole else ["--allow-missing"]),
        ]
        commands = [*downloads, _TAG_OR_PREVIEW, f'{shlex.join(words)} "$@"']
        return self._step("Check the release", _CHECK_RELEASE, arch, commands, depends_on=keys)

    def _with_wheels(self) -> list[str]:
        downloads = self._download_wheels(self._plan.targets)
        return [_EXPORT_TAG, *downloads]

    def _own(self, own: OwnStep, arch: str) -> list[dict[str, Any]]:
        """Return the step for one of "ci.steps", preceded by a block step if it needs approval."""
        plan, keys, key = self._plan, own.keys, job_name(own.keys.name)
        phases = {
            WHEELS: self._wheel_keys,
            IMAGES: [*self._wheel_keys, *self._push_keys, *(["join"] if plan.joins_images else [])],
            PUBLISH: ["publish"] if plan.runs_after else self._wheel_keys,
        }
        # Buildkite treats a skipped step as passed, so the steps after it need the condition too.
        when = {"if": _PUBLISHES} if own.only_when_publishing else {}
        order: dict[str, Any] = {"depends_on": own.needs(phases), **when}
        steps = []
        if keys.approve:
            steps.append({"block": f"Approve {keys.name}", "key": f"approve-{key}", **order})
            order = {**order, "depends_on": f"approve-{key}"}
        order |= self._publishing(key) if when else {}
        order |= {"agents": {"queue": keys.queue.replace("$", "$$")}} if keys.queue else {}
        commands = [_SCOPE, *self._with_wheels(), *keys.run]
        return [*steps, self._step(keys.name, key, arch, commands, **order)]

    def _publish(self, arch: str) -> dict[str, Any]:
        return self._step(
            "Publish",
            "publish",
            arch,
            [*self._with_wheels(), *self._ci.after],
            depends_on=self._wheel_keys,
            **self._publishing("publish"),
        )

    def _join(self, arch: str) -> dict[str, Any]:
        commands = [
            self._download(f"{IMAGE_RESULTS}/*.json"),
            f"vbuild build --join {IMAGE_RESULTS}",
        ]
        order = {"depends_on": self._push_keys, **self._publishing("join")}
        return self._step("Join the images", "join", arch, commands, **order)


def render_pipeline(plan: Plan) -> str:
    steps = _Pipeline(plan).steps()
    keys = Counter(inner["key"] for step in steps for inner in (step, *step.get("steps", ())))
    for key in (key for key, count in keys.items() if count > 1):
        hint = "Give one of the variants or steps another name."
        raise plan.manifest.source.error((), f"two of Buildkite's steps would be {key}", hint)
    return common.as_yaml({"steps": steps})
