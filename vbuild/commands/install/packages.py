"""From one SOURCE to what the installer is given: a checked wheel, or a plain requirement."""

import re
import shlex
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from vbuild.commands.audit import audit_wheel
from vbuild.commands.init.infer import Projects, read_projects
from vbuild.commands.install import building, manifests, pure, same_torch
from vbuild.commands.install.choice import Chooser
from vbuild.commands.install.editable import Checkout
from vbuild.commands.install.installer import Installer
from vbuild.commands.install.manifests import Plan
from vbuild.commands.install.requests import Wanted, read_wanted
from vbuild.common.protocol.inputs import Inputs
from vbuild.common.sources import SourceError, spec
from vbuild.common.sources.index import Release, release_for
from vbuild.core.errors import BuildError, InputError, VbuildError
from vbuild.core.host import state
from vbuild.core.host.locks import Locks
from vbuild.core.jobs.options import Options
from vbuild.core.jobs.projects import open_project
from vbuild.core.jobs.run import Run
from vbuild.core.manifest import Manifest
from vbuild.core.plan import all_targets, mirrored
from vbuild.core.project.requirements import requirement_name
from vbuild.core.project.workspace import builds
from vbuild.core.render.arguments import index_arguments
from vbuild.core.report.results import TargetResult
from vbuild.core.report.words import table


@dataclass
class Package:
    wanted: Wanted
    wheel: Path | None = None
    """None if the installer takes it from the index."""
    required: list[Path] = field(default_factory=list)
    run: Run | None = None
    plan: Plan | None = None
    """This and `run` are None for a package of Python alone."""
    checkout: Checkout | None = None
    """Set if it is to be editable."""


def wheel_name(wheel: Path) -> str:
    return parse_wheel_filename(wheel.name)[0]


def requirements_of(packages: Sequence[Package]) -> list[str]:
    lines = [f"{wheel_name(w)} @ {w.as_uri()}" for one in packages for w in one.required]
    for package in packages:
        text, extras = package.wanted.text, package.wanted.extras
        if package.wheel:
            lines.append(f"{wheel_name(package.wheel)}{extras} @ {package.wheel.as_uri()}")
        else:
            lines.append(re.sub(r"^[\w.-]+", rf"\g<0>{extras}", text))
    return lines


def with_indexes_of(packages: Sequence[Package], installer: Installer) -> Installer:
    """Dependencies come from the indexes that the first build has used."""
    for package in packages:
        if package.run and package.plan:
            arguments = index_arguments(package.plan.target)
            return Installer.of(installer.env, package.run.options, arguments, installer.scratch)
    return installer


class BuildFailedError(Exception):
    """The build's display has shown why."""


@dataclass
class Maker:
    chooser: Chooser
    installer: Installer
    options: Options
    manifest: Manifest | None
    """That of --manifest."""
    editable: bool
    dry_run: bool
    command: str
    """The shell command that repeats this install."""
    tell: Callable[[str], None]
    warn: Callable[[str], None]
    results: list[TargetResult] = field(default_factory=list)

    def make(self, wanted: Wanted) -> Package:
        scratch = Path(tempfile.mkdtemp(dir=self.installer.scratch))
        if self.manifest:
            return self._build(wanted, self._plans(self.manifest, self._key_of(wanted)), scratch)
        if wanted.folder and (own := manifests.own_manifest(wanted.folder)):
            return self._build(wanted, self._plans(*own), scratch)
        release = self._release_on_index(wanted)
        if release and not release.is_newest:
            wanted = replace(wanted, text=f"{requirement_name(wanted.text)}=={release.version}")
        if release and release.is_pure:
            self.tell(table(("package", wanted.text), ("settings", "none: it is Python alone")))
            if self.options.out_dir:
                self.tell("Its wheel is the index's, so --out-dir gets no copy.")
            return Package(wanted)

        projects = self._read(wanted)
        package = projects.every[0].package
        if package.top and (own := manifests.own_manifest(package.folder, package.top)):
            return self._build(wanted, self._plans(*own), scratch)
        if all(map(pure.looks_pure, projects.every)) and not projects.members:
            self.tell(table(("package", wanted.text), ("settings", "none: it is Python alone")))
            if self.dry_run:
                return Package(wanted)
            top = package.top or projects.root
            if made := pure.build_here(top, package.folder, self.installer, scratch):
                verdict = self.options.out_dir and audit_wheel(made[0], None, (), None)
                if verdict and verdict.exit_code:
                    raise BuildError(str(verdict), hint="Without --out-dir, it is not checked.")
                return Package(wanted, made[0], checkout=self._checkout(wanted, top, made[1]))
            self.tell("Its wheel has compiled code after all, so it is built in the builder.")
        plan = manifests.derived(projects, self.chooser, self.options)
        return self._build(wanted, [plan], scratch)

    def dependencies(self, packages: Sequence[Package]) -> list[Package]:
        """Make each dependency that has no wheel for the environment.

        The installer would compile it on this machine, and against a torch of its own choice.
        """
        installer = with_indexes_of(packages, self.installer)
        maker = replace(self, installer=installer, manifest=None, editable=False)
        made = []
        for line in installer.without_wheels(installer.missing(requirements_of(packages))):
            self.tell(f"\n{requirement_name(line)} is required, and has no wheel that fits.")
            made.append(maker.make(read_wanted(line, editable=False)))
        return made

    def _release_on_index(self, wanted: Wanted) -> Release | None:
        if wanted.folder or (source := spec.parse(wanted.text)).url:
            return None
        python = self.chooser.env.version.removesuffix("t")
        # Without the network, a source that was fetched before can still be built.
        with suppress(SourceError):
            return release_for(python, source.name, source.versions, self.installer.network)
        return None

    def _read(self, wanted: Wanted) -> Projects:
        if not wanted.folder:
            (root := state.folder("installs", "no-project")).touch()
            (root / ".gitignore").write_text("*\n")
            try:
                return read_projects(root, [wanted.text], self.options)
            except VbuildError as error:
                error.where = error.where and error.where.removeprefix("--from ")
                raise
        try:
            return read_projects(wanted.folder, [], self.options)
        except InputError as error:
            if not builds(wanted.folder):
                error.hint = "Name the folder that has the package's pyproject.toml or setup.py."
            raise

    def _key_of(self, wanted: Wanted) -> str | None:
        assert self.manifest
        name = canonicalize_name(wanted.text)
        named = [key for key in self.manifest.document.packages if canonicalize_name(key) == name]
        if keys := manifests.keys_of(self.manifest, wanted.folder) if wanted.folder else named:
            return keys[0]
        there = ", ".join(self.manifest.document.packages) or "none"
        hint = f'Give a package\'s folder, or a key of "packages". There is: {there}.'
        raise InputError(f"is no package of {self.manifest.source.name}", hint=hint)

    def _plans(self, manifest: Manifest, key: str | None) -> Iterable[Plan]:
        own = [target for target in all_targets(manifest) if target.package == key]
        uses_cmake = open_project(manifest, own, self.options).package_of(key).uses_cmake
        return manifests.from_manifest(manifest, key, uses_cmake, self.chooser, self.options)

    def _build(self, wanted: Wanted, plans: Iterable[Plan], scratch: Path) -> Package:
        """Build the first plan whose torch is the environment's."""
        torch, difference = self.chooser.env.torch, None
        for plan in plans:
            if difference:
                self.tell(f"That target has another torch than the environment: {difference}.")
            self._show(wanted, plan)
            run = building.new_run(plan, self.options, self.warn, editable=self.editable)
            if self.dry_run:
                return Package(wanted, plan=plan)
            if torch and plan.target.variant.torch:
                difference = same_torch.difference(run, plan.target, torch)
            if not difference:
                break
        else:
            assert torch
            message = f"the environment's torch {torch.version} is not the index's: {difference}"
            raise InputError(message, hint=same_torch.CURE)

        locks = Locks.of_command(self.options.lock_timeout, self.tell)
        results, built = building.build(run, plan, wanted.extras, scratch, locks)
        self.results += results
        if run.stop.signal:
            raise SystemExit(128 + run.stop.signal)
        if not built:
            if plan.origin == manifests.DERIVED:
                self.tell(_how_to_edit(wanted, plan))
            raise BuildFailedError
        checkout = built.inputs and self._checkout(wanted, run.project.context, built.inputs)
        return Package(wanted, built.wheel, built.required, run, plan, checkout)

    def _show(self, wanted: Wanted, plan: Plan) -> None:
        target, variant = plan.target, plan.target.variant
        code = f"CUDA {variant.release}, for {' '.join(target.gpu_archs)}" if variant.cuda else ""
        rows = [
            ("package", wanted.text),
            ("settings", plan.origin),
            ("builder", mirrored(target.builder_image, self.options.mirror)),
            ("builds", code or "without CUDA"),
        ]
        if variant.torch and not self.chooser.env.torch:
            rows.append(("torch", f"{variant.torch} for {variant.toolchain} is installed too"))
        self.tell(table(*rows, *plan.findings))

    def _checkout(self, wanted: Wanted, top: Path, inputs: Inputs) -> Checkout | None:
        if not (self.editable and wanted.folder):
            return None
        return Checkout(top.resolve(), wanted.folder, inputs, self.command)


def _how_to_edit(wanted: Wanted, plan: Plan) -> str:
    if wanted.folder:
        return f"To change the settings, run `vbuild init` in {wanted.text}, and edit its manifest."
    return (
        f"To change the settings, run `vbuild init --from {shlex.quote(wanted.text)}`, edit its "
        f"manifest, and run `vbuild install --manifest versions.json {plan.target.package}`."
    )
