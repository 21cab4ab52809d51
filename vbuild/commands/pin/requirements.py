"""Work out versions.lock: resolve, ask each backend what else it needs, and resolve that too."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace

from vbuild.commands.pin.resolver import Resolver
from vbuild.common.protocol.arguments import FOR_PIN
from vbuild.common.protocol.settings import BACKEND_REQUIRES
from vbuild.common.wheelcheck.findings import some
from vbuild.core.errors import EngineError, VbuildError
from vbuild.core.jobs.fetching import fetch_package
from vbuild.core.jobs.job import Job
from vbuild.core.jobs.options import Options
from vbuild.core.jobs.projects import open_project
from vbuild.core.jobs.rendered.wheel import for_purpose
from vbuild.core.jobs.run import Run
from vbuild.core.jobs.run_build import run_each
from vbuild.core.manifest import Manifest
from vbuild.core.manifest.lock import Lock, LockedSource, LockedTarget, lock_key
from vbuild.core.plan import Selection, Target, rendered_targets, select
from vbuild.core.project import Project, as_list
from vbuild.core.project.requirements import requirement_name
from vbuild.core.render.locked import Wanted, without_url
from vbuild.core.render.packages import needed_to_compile
from vbuild.core.render.settings import install_settings


def lock_requirements(
    manifest: Manifest, options: Options, old: Lock, warn: Callable[[str], None], *, update: bool
) -> Lock:
    """Without `update`, each release of `old` stays, with its hashes, for as long as it fits."""
    kept = Lock() if update else old
    sources = _lock_sources(manifest, replace(options, pull=update), kept)
    project = open_project(replace(manifest, draft_lock=Lock(sources=sources)), None, options)
    resolver, targets = Resolver(), dict[str, LockedTarget]()

    def lock_of(locked: dict[str, LockedTarget]) -> Lock:
        hashes = {
            release: {*resolver.hashes.get(release, ()), *kept.hashes.get(release, ())}
            for target in locked.values()
            for release in target.releases
        }
        listed = {release: sorted(own) for release, own in sorted(hashes.items()) if own}
        return Lock(sources=sources, targets=dict(sorted(locked.items())), hashes=listed)

    for own in manifest.with_each_profile():
        if not (chosen := rendered_targets(select(own, Selection(all=True)))):
            continue
        run = Run(own, project, chosen, options, warn)
        keys = {target.name: lock_key(own.profile, target.name) for target in chosen}
        # A backend may ask for less if more is installed, so it is asked without its own additions.
        declared = {
            keys[target.name]: _resolve(
                resolver, run, target, [], kept.targets.get(keys[target.name])
            )
            for target in chosen
        }
        answers = _ask_backends(replace(run, manifest=replace(own, draft_lock=lock_of(declared))))
        for target in chosen:
            key = keys[target.name]
            asked = answers.get(target.name)
            if asked is None:
                asked = _guess(project, target, chosen, answers, old.targets.get(key))
            targets[key] = _resolve(resolver, run, target, asked, kept.targets.get(key))
    return lock_of(targets)


def _lock_sources(manifest: Manifest, options: Options, old: Lock) -> dict[str, LockedSource]:
    sources = {}
    for key in sorted(filter(manifest.source_of, manifest.document.packages)):
        text, locked = without_url(manifest.source_of(key) or ""), old.sources.get(key)
        if not locked or locked.source != text:
            pin, _ = fetch_package(manifest, key, None, options)
            locked = LockedSource(source=text, content=pin.content, version=pin.version)
        sources[key] = locked
    return sources


def _resolve(
    resolver: Resolver, run: Run, target: Target, asked: list[str], old: LockedTarget | None
) -> LockedTarget:
    wanted = Wanted.of(run.project, target, install_settings(run.manifest, run.project, target))
    if old and old.requires == wanted.summary and set(old.backend_requires) == set(asked):
        return old
    return resolver.resolve(run, target, wanted, asked, old)


def _ask_backends(run: Run) -> dict[str, list[str]]:
    """Return each backend's answer, by target. Only a builder can run the project's code."""
    answers, reasons = dict[str, list[str]](), dict[str, str]()
    names = [target.name for target in run.targets]

    def ask(job: Job) -> None:
        name, folder = job.target.name, job.folder / FOR_PIN
        if needed_to_compile(run.manifest, run.project, job.target):
            reasons[name] = "it needs the wheel of another of the project's packages"
        elif (first := job.family[0].target.name) in reasons:
            reasons[name] = reasons[first]
        else:
            try:
                with job.locked(writes_output=False):
                    job.solve(for_purpose(job.request(), FOR_PIN, folder))
                answers[name] = json.loads((folder / BACKEND_REQUIRES).read_bytes())
            except VbuildError as error:
                reasons[name] = error.message

    otherwise = "there is no native builder for it"
    try:
        run_each(run, ask)
    except EngineError as error:
        otherwise = error.message
    unasked: dict[str, list[str]] = {}
    for name in (name for name in names if name not in answers):
        unasked.setdefault(reasons.get(name, otherwise), []).append(name)
    for why, own in unasked.items():
        run.warn(
            f"could not ask the backend of {some(own)} what else it requires: {why}\n"
            "  If it needs more than the lock has, its build will fail and say so."
        )
    return answers


def _guess(
    project: Project,
    target: Target,
    targets: list[Target],
    answers: dict[str, list[str]],
    old: LockedTarget | None,
) -> list[str]:
    """Take the answer for another CPU architecture, or an earlier one, or what setup.py states."""
    key = target.package, target.variant.name, target.python
    for other in targets:
        if other.name in answers and (other.package, other.variant.name, other.python) == key:
            return answers[other.name]
    package = project.package_of(target.package)
    stated = as_list(package.setup_py.argument("setup_requires"))
    stated = stated or (package.setup_cfg("setup_requires") or "").strip().splitlines()
    lines = [*(old.backend_requires if old else ()), *map(str, stated)]
    return [line for line in lines if requirement_name(line) not in project.keys]


def changes(old: Lock, new: Lock) -> Iterator[str]:
    """Yield a line for each package whose releases differ."""
    before, after = _by_name(old), _by_name(new)
    for name in sorted(before | after):
        was, now = (", ".join(sorted(own.get(name, ()))) for own in (before, after))
        if was != now:
            moved = f"moved from {was} to {now}" if now else "no longer required"
            yield f"{name}: {moved if was else f'at {now}'}"
        elif any(old.hashes.get(one) != new.hashes.get(one) for one in _releases(new, name)):
            yield f"{name}: the index has other files of {now}"


def _releases(lock: Lock, name: str) -> Iterator[str]:
    return (release for release in lock.hashes if requirement_name(release) == name)


def _by_name(lock: Lock) -> dict[str, set[str]]:
    versions: dict[str, set[str]] = {}
    for release in {release for target in lock.targets.values() for release in target.releases}:
        name = requirement_name(release)
        versions.setdefault(name, set()).add(release.removeprefix(name).lstrip("= @"))
    for key, source in lock.sources.items():
        versions[f"the source of {key}"] = {f"{source.version} {source.content}".strip()}
    return versions
