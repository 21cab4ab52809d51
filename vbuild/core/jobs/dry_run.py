"""`--dry-run`: list the commands that a build would run."""

import json
import shlex
from dataclasses import asdict, replace

from vbuild.core.engine.solve import command_line
from vbuild.core.jobs.images.image import as_image
from vbuild.core.jobs.rendered.shard import for_shard
from vbuild.core.jobs.run import Run
from vbuild.core.jobs.run_build import prepare


def list_commands(run: Run) -> list[str]:
    requests, own_dockerfiles = prepare(run)
    lines = []
    for target in run.targets:
        lines.append(f"# {target.name}")
        if own_dockerfiles and target.settings.dockerfile:
            planned = own_dockerfiles.requests_of(target)
        else:
            settings, urls = asdict(requests.settings[target.name]), requests.urls(target)
            del settings["lock"]["hashes"]
            lines += [f"#   {stage}: {json.dumps(values)}" for stage, values in settings.items()]
            lines += [f"#   {name}={url} is sent as a secret" for name, url in urls.items()]
            request = requests.request(target)
            planned = [for_shard(run, request) if run.options.shard else request]
            for image in run.images_of(target):
                request = replace(requests.request(target, image), stage="runtime")
                planned.append(as_image(run, request, target, image, "VERSION"))
        for request in planned:
            program, *words = command_line(["docker buildx build"], request)
            lines.append(" \\\n    ".join([program, *map(shlex.quote, words)]))
    return list(map(run.access.redact, lines))
