"""Which torch, and for which CUDA release, a first manifest names."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from vbuild.core.errors import InputError
from vbuild.core.manifest import catalog, values

DEFAULT_CUDA = "13.0"


@dataclass(frozen=True)
class TorchChoice:
    asked: Sequence[str]
    """The versions given with --torch. They are used even if the project forbids them."""
    allowed: SpecifierSet
    pythons: Sequence[str]
    arch: str

    def _cuda_releases(self, torch: str) -> list[str]:
        known = catalog.torch_release(torch)
        return [r for r in known.cuda_releases(self.arch) if r in catalog.CUDA] if known else []

    def _candidates(self) -> list[str]:
        """List the allowed versions, newest first, preferring those that have all the Pythons."""
        named = [
            s.version.removesuffix(".*") for s in self.allowed if s.operator in ("==", ">=", "~=")
        ]
        first = [f"{values.release_of(version)}.0" for version in catalog.TORCH]
        for group in (catalog.TORCH, first, [v + ".0" * (2 - v.count(".")) for v in named]):
            if found := [version for version in group if self.allowed.contains(version, True)]:
                return sorted(found, key=lambda v: (self._has_pythons(v), Version(v)), reverse=True)
        raise InputError(
            f"the project asks for torch{self.allowed}, which no known release satisfies",
            hint="Correct its requirements, or name a release with --torch.",
        )

    def _has_pythons(self, torch: str) -> bool:
        known = catalog.torch_release(torch)
        return not known or {*self.pythons} <= {*known.pythons(self.arch)}

    def default_cudas(self) -> list[str]:
        """Choose one CUDA release that suits every torch version, or else one for each."""
        newest = list(catalog.TORCH)[-1]
        versions = self.asked or self._candidates()[:1]
        is_newer = not self.asked and Version(versions[0]) > Version(newest)
        fallback = self._cuda_releases(newest) if is_newer else [DEFAULT_CUDA]
        each = [self._cuda_releases(torch) or fallback for torch in versions]
        common = [release for release in each[0] if all(release in own for own in each)]
        return sorted(
            {min(own, key=_distance_from_default) for own in ([common] if common else each)}
        )

    def for_variant(self, cuda: str | None, cudas: Sequence[str]) -> str | list[str]:
        """Choose the torch versions for one variant. `cudas` are all the manifest's releases."""
        release, releases = cuda and values.release_of(cuda), set(map(values.release_of, cudas))
        versions = list(self.asked or self._candidates())
        fitting = [v for v in versions if not release or release in self._cuda_releases(v)]
        if len(self.asked) < 2:
            return (fitting or versions)[0]
        # A version that fits no variant is kept in all of them, and then gets a warning.
        kept = [v for v in versions if v in fitting or releases.isdisjoint(self._cuda_releases(v))]
        return kept or versions


def _distance_from_default(release: str) -> float:
    return abs(float(release) - float(DEFAULT_CUDA))
