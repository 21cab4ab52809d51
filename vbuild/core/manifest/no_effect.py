"""Warn about settings that are valid, but that change nothing because of the rest of the file."""

from collections.abc import Iterator, Sequence

from vbuild.core.manifest.models import Document
from vbuild.core.manifest.source import Key, Source
from vbuild.core.manifest.variants import Variant

# `vbuild init` writes these into each variant, where they hide a value at the top level.
_WRITTEN_PER_VARIANT = ("builder_image", "runtime_image", "gpu_archs")
_ADD_TARGETS = ("python", "torch", "cpu_archs")


def warnings(source: Source, document: Document, variants: Sequence[Variant]) -> Iterator[str]:
    for key in _WRITTEN_PER_VARIANT:
        users = {variant.key for variant in variants if variant.cuda or key != "gpu_archs"}
        if (key,) in source.spans and users and all(_replaces(source, own, key) for own in users):
            yield f"{source.where((key,))}: has no effect, because every variant sets its own"
    if document.ci.secrets and not document.render.github:
        yield (
            f'{source.where(("ci", "secrets"))}: has no effect without "render.github"\n'
            "  Buildkite would give a step's secrets to forks too. There, run `buildkite-agent "
            'secret get` in "ci.after", and limit the secret to your own branches.'
        )
    # A pattern may be meant for a target that only a profile has.
    in_profiles = (("profiles", name, key) for name in document.profiles for key in _ADD_TARGETS)
    if any(key in source.spans for key in in_profiles):
        return
    for glob in document.exclude:
        if not any(v.matches(python, glob) for v in variants for python in v.settings.python):
            yield (
                f'{source.where(("exclude",))}: "{glob}" matches no target\n'
                '  A pattern must match a whole name from `vbuild list --all`, as "*-cp313-*" does.'
            )


def _replaces(source: Source, variant: Key, key: str) -> bool:
    """Whether a variant has one value for `key`. A value per architecture may leave some out."""
    own = (*variant, key)
    is_object = any(inner[:-1] == own and isinstance(inner[-1], str) for inner in source.spans)
    return own in source.spans and not is_object
