"""Buildkite's steps for some targets. They name targets, so no image or version stands twice."""

import os
import re
import shlex
from collections.abc import Sequence
from typing import Any

import yaml

from vbuild.manifest import Manifest, places_in
from vbuild.plan import Target, wheel_maker
from vbuild.project import Project

# A pull request from a fork can be on a branch of any name.
_PUBLISHES = (
    "build.pull_request.id == null && "
    "(build.branch == pipeline.default_branch || build.tag != null)"
)
_LOST_AGENT: list[dict[str, object]] = [
    {"exit_status": -1, "signal_reason": "none"},
    {"signal_reason": "agent_stop"},
]
_RESULTS = "dist/images"


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def _key(*parts: str) -> str:
    """The server takes no dots, though its schema does."""
    return "-".join(parts).replace(".", "_")


def escaped(command: str) -> str:
    """Shell that reaches the agent as it is, after the upload has replaced variables."""
    if re.search(r"(?<!\\)(\\\\)*\\\$", command):
        # The upload has no way to write a backslash before a dollar, so printf makes them.
        octal = command.replace("\\", r"\0134").replace("$", r"\0044")
        command = f'eval "$(printf %b {shlex.quote(octal)})"'
    return command.replace("$", "$$")


def _naming(manifest: Manifest) -> list[str]:
    found_alone = manifest.path in places_in(manifest.root)
    return [] if found_alone else [f"--manifest={os.path.relpath(manifest.path, manifest.root)}"]


def _selecting(manifest: Manifest, targets: Sequence[Target]) -> list[str]:
    """The arguments with which `vbuild build` takes these targets, as they are here."""
    words = [target.name for target in targets]
    if manifest.converted:
        # Such a file has a target only once these have asked for it.
        words += [f"--cuda={targets[0].cuda_version}", f"--python={targets[0].python}"]
    profile = [f"--profile={manifest.profile}"] if manifest.profile else []
    return [*words, *_naming(manifest), *profile]


class _Pipeline:
    def __init__(self, manifest: Manifest, project: Project) -> None:
        self._ci, self._project = manifest.document.ci, project.name
        self._manifest = manifest

    def _step(
        self, label: str, key: str, arch: str, commands: Sequence[str], **more: Any
    ) -> dict[str, Any]:
        install = []
        if source := self._ci.install:
            install = [
                "vbuild_env=$(mktemp -d) && trap 'rm -rf \"$vbuild_env\"' EXIT",
                'python3 -m venv "$vbuild_env"',
                f'"$vbuild_env/bin/pip" install --quiet {shlex.quote(source)}',
                'export PATH="$vbuild_env/bin:$PATH"',
            ]
        queue = self._ci.queues.get(arch)
        return {
            "label": label,
            "key": key,
            **({"agents": {"queue": queue.replace("$", "$$")}} if queue else {}),
            "commands": [escaped(line) for line in (*install, *self._ci.before, *commands)],
            "timeout_in_minutes": self._ci.timeout_minutes,
            "retry": {"automatic": [{**rule, "limit": 2} for rule in _LOST_AGENT]},
            **more,
        }

    def _publishing(self, key: str) -> dict[str, Any]:
        return {"if": _PUBLISHES, "concurrency": 1, "concurrency_group": f"{self._project}/{key}"}

    def _build_command(self, targets: Sequence[Target]) -> str:
        cache = [f"--cache-from={self._ci.cache}"] if self._ci.cache else []
        return shlex.join(["vbuild", "build", *_selecting(self._manifest, targets), *cache])

    def check(self, arch: str) -> dict[str, Any]:
        commands = [
            shlex.join(["vbuild", "render", "--check", *_naming(self._manifest)]),
            "vbuild lint",
        ]
        return self._step("Check", "check", arch, commands)

    def build(self, targets: Sequence[Target]) -> dict[str, Any]:
        target, commands = targets[0], [self._build_command(targets)]
        if cache := self._ci.cache:
            # A pull request reads the shared cache, and must not write it.
            commands = [
                f'case "${{BUILDKITE_PULL_REQUEST:-false}}" in false) set -- --cache-to={cache};; '
                "*) set --;; esac",
                f'{commands[0]} "$@"',
            ]
        makes_wheels = target.settings.wheel_dir or not target.settings.dockerfile
        return self._step(
            target.name,
            _key("build", target.name),
            target.arch,
            commands,
            depends_on="check",
            **({"artifact_paths": ["dist/*.whl"]} if makes_wheels else {}),
        )

    def push(self, target: Target, maker: Target) -> dict[str, Any]:
        key, result = _key("push", target.name), f"{_RESULTS}/{target.name}.json"
        return self._step(
            f"Push {target.name}",
            key,
            target.arch,
            [f"mkdir -p {_RESULTS}", f"{self._build_command([target])} --push --json > {result}"],
            depends_on=_key("build", maker.name),
            artifact_paths=[result],
            **self._publishing(key),
        )

    def upload(self, targets: Sequence[Target], arch: str) -> dict[str, Any]:
        commands = ["buildkite-agent artifact download 'dist/*.whl' .", *self._ci.after]
        needs = [_key("build", target.name) for target in targets]
        if all(target.settings.dockerfile and not target.settings.wheel_dir for target in targets):
            commands.pop(0)
        return self._step(
            "Publish", "publish", arch, commands, depends_on=needs, **self._publishing("publish")
        )

    def join(self, targets: Sequence[Target], arch: str) -> dict[str, Any]:
        commands = [
            f"buildkite-agent artifact download '{_RESULTS}/*.json' .",
            f"vbuild build --join {_RESULTS}",
        ]
        needs = [_key("push", target.name) for target in targets]
        return self._step(
            "Join the images", "join", arch, commands, depends_on=needs, **self._publishing("join")
        )


def _by_wheel(targets: Sequence[Target]) -> list[list[Target]]:
    """Targets that share a wheel are one job, or each would compile it."""
    groups: dict[str, list[Target]] = {}
    for target in targets:
        groups.setdefault(wheel_maker(target, targets).name, []).append(target)
    return list(groups.values())


def render_pipeline(manifest: Manifest, project: Project, targets: Sequence[Target]) -> str:
    pipeline, arch = _Pipeline(manifest, project), targets[0].arch
    variants: dict[str, list[dict[str, Any]]] = {}
    pushed = [target for target in targets if target.settings.image.repository]
    for sharing in (builds := _by_wheel(targets)):
        variants.setdefault(sharing[0].variant.name, []).append(pipeline.build(sharing))
    for target in pushed:
        variants[target.variant.name].append(pipeline.push(target, wheel_maker(target, targets)))
    steps = [
        pipeline.check(arch),
        *({"group": name, "key": _key(name), "steps": own} for name, own in variants.items()),
    ]
    if manifest.document.ci.after:
        steps.append(pipeline.upload([sharing[0] for sharing in builds], arch))
    if len({(target.variant.name, target.python) for target in pushed}) < len(pushed):
        steps.append(pipeline.join(pushed, arch))
    return str(yaml.dump({"steps": steps}, Dumper=_Dumper, sort_keys=False, width=10_000))


def github_matrix(manifest: Manifest, targets: Sequence[Target]) -> dict[str, Any]:
    runners = {
        "x86_64": "ubuntu-24.04",
        "aarch64": "ubuntu-24.04-arm",
        **manifest.document.ci.queues,
    }
    jobs = [
        {
            "name": sharing[0].name,
            "arguments": shlex.join(_selecting(manifest, sharing)),
            "variant": sharing[0].variant.name,
            "arch": sharing[0].arch,
            "runner": runners[sharing[0].arch],
        }
        for sharing in _by_wheel(targets)
    ]
    return {"include": jobs}
