"""`vbuild report`: where a build's time, memory and size went."""

from vbuild.core.errors import InputError
from vbuild.core.host.state import KEEP_DAYS
from vbuild.core.manifest import Manifest
from vbuild.core.plan import Selection, select
from vbuild.core.report.saved import SavedBuild, load_all


def last_builds(manifest: Manifest, selection: Selection) -> list[SavedBuild]:
    """Return each selected target's last build or, with no selection, the last run's builds."""
    builds = load_all(manifest.root)
    if manifest.profile or any(vars(selection).values()):
        names = {target.name for target in select(manifest, selection)}
        chosen = [build for build in builds if build.target in names]
    else:
        latest = max((build.run_began for build in builds), default=0)
        chosen = [build for build in builds if build.run_began == latest]
    if not chosen:
        there = f"There is one of {', '.join(b.target for b in builds)}. " if builds else ""
        raise InputError(
            f"no build of {'these targets' if builds else 'this project'} is on record",
            where=str(manifest.root),
            hint=f"{there}Run `vbuild build` first. Its figures are kept for {KEEP_DAYS} days, "
            "for the user and the folder that it ran with.",
        )
    return chosen
