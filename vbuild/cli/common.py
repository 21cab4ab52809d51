"""What the commands share: options, loading the manifest, and writing to stdout and stderr."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from itertools import takewhile
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vbuild.core.errors import VbuildError

if TYPE_CHECKING:
    from vbuild.core.manifest import Manifest
    from vbuild.core.plan import Selection

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
PATH = click.Path(path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_COLOURS = {"error": "red", "warning": "yellow"}


def tell(text: str) -> None:
    """Write a line to stderr. stdout is for the command's result."""
    click.echo(text, err=True)


def say(kind: str, text: str) -> None:
    label = f"{kind}:"
    if not os.environ.get("NO_COLOR"):
        label = click.style(label, _COLOURS.get(kind))
    tell(f"{label} {text}")


def warn(text: str) -> None:
    say("warning", text)


def debugging() -> bool:
    # What follows `--` is the command of `vbuild shell`.
    return "--debug" in takewhile(lambda word: word != "--", sys.argv)


def print_json(**content: Any) -> None:
    import json

    click.echo(json.dumps({"format": 1, **content}, indent=2))


def options(*decorators: Decorator) -> Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def machine_option(name: str, **settings: Any) -> Decorator:
    """An option that describes the machine, and so can be set in the environment too."""
    variable = "VBUILD_" + name.removeprefix("--").upper().replace("-", "_")
    return click.option(name, envvar=variable, show_envvar=True, **settings)


debug_option = click.option("--debug", is_flag=True, expose_value=False, hidden=True)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
manifest_option = click.option(
    "--manifest",
    type=PATH,
    help="The manifest to read. Default: versions.json in this folder or a parent.",
)
mirror_option = machine_option(
    "--mirror", metavar="PREFIX", help="A registry mirror, put in front of each base image's name."
)
builder_option = machine_option(
    "--builder",
    multiple=True,
    metavar="NAME",
    help="The buildx builder to use. Repeat it for several CPU architectures.",
)
release_tag_option = machine_option(
    "--release-tag", metavar="TAG", help="Fail unless the wheel's version matches this git tag."
)
allow_missing_option = click.option(
    "--allow-missing", is_flag=True, help="Accept a release that lacks the wheels of some targets."
)
expected_profile_option = click.option(
    "--profile", metavar="NAME", help="Expect only this profile's targets."
)
lock_timeout_option = machine_option(
    "--lock-timeout",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Fail after waiting this long for another build on this host.",
)


def _completing(attribute: str) -> Callable[..., list[str]]:
    """Complete a word from the values that the manifest's targets have for this attribute."""

    def complete(context: click.Context, _: click.Parameter, start: str) -> list[str]:
        from vbuild.core.manifest import load_manifest
        from vbuild.core.plan import all_targets

        try:
            targets = all_targets(load_manifest(context.params.get("manifest")))
        except VbuildError:
            return []
        known = dict.fromkeys(map(attrgetter(attribute), targets))
        return [text for text in known if text and text.startswith(start)]

    return complete


def _selector(name: str, metavar: str, attribute: str, help: str) -> Decorator:
    complete = _completing(attribute)
    return click.option(name, multiple=True, metavar=metavar, help=help, shell_complete=complete)


selection_options = options(
    click.argument("names", nargs=-1, metavar="[TARGET]...", shell_complete=_completing("name")),
    _selector("--cuda", "X.Y", "variant.release", "Select the variant for this CUDA release."),
    click.option("--cpu", is_flag=True, help="Select the CPU variant."),
    _selector("--variant", "NAME", "variant.name", "Select the variant with this name."),
    click.option("--all", is_flag=True, help="Select every variant."),
    _selector("--python", "X.Y", "python", "Keep only the targets for this Python."),
    _selector("--torch", "X.Y", "variant.torch", "Keep only the targets for this torch release."),
    _selector("--arch", "ARCH", "arch", "Keep only the targets for this CPU architecture."),
    _selector(
        "--package", "NAME", "package", 'Keep only this entry of the manifest\'s "packages".'
    ),
    click.option("--profile", metavar="NAME", help="Use this profile's targets and settings."),
    manifest_option,
)


def take_selection(values: dict[str, Any], **flags: Any) -> tuple[Manifest, Selection]:
    """Move the selection options out of a command's values, and load the manifest for them."""
    from dataclasses import fields

    from vbuild.core.plan import Selection

    asked = Selection(**{field.name: values.pop(field.name) for field in fields(Selection)})
    path, profile = values.pop("manifest"), values.pop("profile")
    given = dict(text.split("=", 1) for text in values.get("build_arg", ()) if "=" in text)
    how = {"cuda": asked.cuda, "python": asked.python, "build_args": given}
    return load(path, profile=profile, flags=flags, **how), asked


def load(path: Path | None, **how: Any) -> Manifest:
    from vbuild.core.manifest import load_manifest

    manifest = load_manifest(path, **how)
    for text in manifest.warnings:
        warn(text)
    return manifest
