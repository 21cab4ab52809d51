"""What a failed `docker buildx build` means, and what to do about it."""

import re
from collections.abc import Sequence

from vbuild.engine import client
from vbuild.engine.builder import Builder
from vbuild.engine.events import Step
from vbuild.errors import BuildError, EngineError, VbuildError

DISK_FULL = re.compile(r"no space left on device|disk quota exceeded", re.IGNORECASE)
_LOST = re.compile(r"code = Unavailable|error reading from server|graceful_stop")
# BuildKit runs a step once for all who ask for it. If the client whose files or secrets it uses
# is stopped, the step fails for the others too.
_TRANSIENT = re.compile(
    r"context canceled|no active session|failed to get state for index|inconsistent graph state"
    r"|no local sources enabled|failed to get edge|lease \S+ ?(does not exist|not found)"
    r"|ref \S+ locked|grpc: the client connection is closing|session not found"
    # A prune elsewhere can take a record away while an image is exported.
    r"|failed to solve: not found$"
    # An overloaded engine gives up on its own bookkeeping, after all steps have passed.
    r"|DeadlineExceeded: context deadline exceeded$"
)
_CAUSES = (
    (
        r"failed to resolve source metadata|pull access denied",
        "Check the image's name. On a closed network, set --mirror. For a private image, "
        "run `docker login`.",
    ),
    (
        r"network bridge not found|network \S+ not (found|supported)|CNI setup error",
        "The builder has no such network. Try --network host.",
    ),
    (
        r"network\.host is not allowed",
        "Create the builder with --buildkitd-flags '--allow-insecure-entitlement network.host'.",
    ),
    (
        r"DeadlineExceeded: context deadline exceeded$",
        "The engine timed out, as it does under load or with a very large cache. Try again, "
        "or run `docker buildx prune`.",
    ),
    (r"exec format error|no match for platform", "Name a builder of that architecture: --builder."),
    (
        r"exit code: 137",
        'It was killed, most likely for lack of memory. Raise "job_memory_gb", or lower --jobs.',
    ),
    (r"exit code: \d+", ""),
)


class SolveError(BuildError):
    """A build that the engine ran, and that failed."""

    step: Step | None = None

    @property
    def command_failed(self) -> bool:
        """As opposed to the engine's failing to run it."""
        return bool(self.step and "exit code: " in self.step.error)


def disk_full(builder: Builder) -> BuildError:
    return BuildError(
        f"a disk is full: the builder's ({builder.data_folder or builder.name}), or this machine's",
        hint="Free some space, such as with `vbuild cache prune` or `docker system prune`.",
    )


def is_transient(text: str) -> bool:
    return bool(_TRANSIENT.search(text)) and "exit code: " not in text


def explain(builder: Builder, steps: Sequence[Step], text: Sequence[str]) -> VbuildError:
    starts = [at for at, line in enumerate(text) if line.lower().startswith("error")]
    said = "\n".join(filter(None, text[starts[-1] :] if starts else text[-5:]))
    said = re.sub(r"^(ERROR: |failed to (build|solve): )+", "", said.partition("\nView build")[0])
    if DISK_FULL.search(said):
        return disk_full(builder)
    if client.is_unreachable(said) and not steps:
        return client.unreachable(said)
    if _LOST.search(said) or client.is_unreachable(said):
        return EngineError(
            "Docker's engine stopped during the build, or the connection to it broke",
            hint="Start it and build again. Its log says why: `journalctl -u docker`.",
        )
    failed = [step for step in steps if step.error]
    # Steps run side by side, and the others fail too when BuildKit stops them.
    failed = [step for step in failed if step.error in said] or failed
    step = next((step for step in failed if step.is_run), failed[-1] if failed else None)
    hint = next((cure for cause, cure in _CAUSES if re.search(cause, said)), None)
    if step and step.is_run and (code := re.search(r"exit code: \d+", said)):
        said = f"`{step.instruction[:200]}` in the stage {step.stage} ended with {code[0]}"
    error = SolveError(said or "docker ended without a word", hint=hint or None)
    error.step = step
    return error
