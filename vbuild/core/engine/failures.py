"""What a failed `docker buildx build` means, and what to do about it."""

import re
from collections.abc import Callable, Sequence

from vbuild.core.engine import client, images
from vbuild.core.engine.builder import Builder
from vbuild.core.engine.events import Step
from vbuild.core.errors import BuildError, EngineError, VbuildError

DISK_FULL = re.compile(r"no space left on device|disk quota exceeded", re.IGNORECASE)
_LOST = re.compile(r"code = Unavailable|error reading from server|graceful_stop")
_NO_CONNECTION = re.compile(r"waiting for connection|no valid drivers found|error listing workers")
# BuildKit runs a step once for all clients that request it. If the client that supplies its files
# or secrets is stopped, the step fails for the others too.
_TRANSIENT = re.compile(
    r"context canceled|no active session|failed to get state for index|inconsistent graph state"
    r"|no local sources enabled|failed to get edge|lease \S+ ?(does not exist|not found)"
    r"|ref \S+ locked|grpc: the client connection is closing|session not found"
    # A prune elsewhere can take a record away while an image is exported.
    r"|failed to solve: not found$"
    # An overloaded engine can time out on its own bookkeeping, after all steps have passed.
    r"|DeadlineExceeded: context deadline exceeded$"
)
# BuildKit 0.16 and newer report a kill for memory in the second form, with no exit code.
_OUT_OF_MEMORY = re.compile(r"exit code: 137|did not complete successfully: cannot allocate memory")
_UNRESOLVED = re.compile(r"failed to resolve source metadata for (\S+):\s")
_REGISTRY_CAUSES = (
    (
        r"toomanyrequests|429 Too Many Requests",
        "The registry's rate limit was reached. Log in with `docker login`, which raises it, set "
        "--mirror, or try again later.",
    ),
    (
        r"HTTP response to HTTPS client",
        'The registry has no TLS. Add it to "insecure-registries" in the engine\'s daemon.json, '
        "or give it `http = true` in the builder's buildkitd.toml.",
    ),
    (
        r"x509: |tls: ",
        "TLS to the registry failed, as a rule because its certificate is not trusted. Put its "
        "authority in /etc/docker/certs.d/HOST/ca.crt, or in the builder's buildkitd.toml. "
        "--ca-bundle serves only the commands inside a build.",
    ),
    (
        r"(failed to resolve source metadata|failed to do request).*(deadline exceeded|timeout)",
        "The registry gave no answer in time. Check the network and the proxy, or set --mirror.",
    ),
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
        "The builder timed out on its own work, and no step failed. That happens under load, on a "
        "slow disk or with a very large cache. Try again, or run `docker buildx prune`.",
    ),
    (r"exec format error|no match for platform", "Name a builder of that architecture: --builder."),
    (
        _OUT_OF_MEMORY.pattern,
        'It was killed, most likely for lack of memory. Raise "job_memory_gb", or lower --jobs.',
    ),
)


class SolveError(BuildError):
    """A build that the engine ran, and that failed."""

    step: Step | None = None

    @property
    def command_failed(self) -> bool:
        """Whether the step's command itself failed, as opposed to the engine failing to run it."""
        return bool(self.step and _is_commands_failure(self.step.error))


def disk_full(builder: Builder) -> BuildError:
    return BuildError(
        f"a disk is full: the builder's ({builder.name}), or this machine's",
        hint="Free some space, such as with `vbuild cache prune` or `docker system prune`. "
        "`vbuild doctor` shows how much is free.",
    )


def is_transient(text: str) -> bool:
    return bool(_TRANSIENT.search(text)) and not _is_commands_failure(text)


def _is_commands_failure(text: str) -> bool:
    return "exit code: " in text or bool(_OUT_OF_MEMORY.search(text))


def registry_hint(error: str) -> str | None:
    return next((cure for cause, cure in _REGISTRY_CAUSES if re.search(cause, error)), None)


def explain(
    builder: Builder, steps: Sequence[Step], text: Sequence[str], redact: Callable[[str], str] = str
) -> VbuildError:
    starts = [at for at, line in enumerate(text) if line.lower().startswith("error")]
    said = "\n".join(filter(None, text[starts[-1] :] if starts else text[-5:]))
    said = re.sub(r"^(ERROR: |failed to (build|solve): )+", "", said.partition("\nView build")[0])
    if DISK_FULL.search(said):
        return disk_full(builder)
    if lost := _lost_connection(builder, said, has_begun=bool(steps)):
        return lost
    failed = [step for step in steps if step.error]
    # Steps run side by side, and the others fail too when BuildKit stops them.
    failed = [step for step in failed if step.error in said] or failed
    step = next((step for step in failed if step.is_run), failed[-1] if failed else None)
    # docker quotes the failed command. Drop the quote, whose words could match a wrong cause.
    cause = said.rpartition('" ')[2] if _is_commands_failure(said) else said
    hint = registry_hint(cause) or _local_image_hint(builder, cause) or _hint(cause)
    if step and step.is_run and _is_commands_failure(said):
        code = re.search(r"exit code: \d+", cause)
        end = f"ended with {code[0]}" if code else "ran out of memory"
        said = f"`{redact(step.instruction)[:200]}` in the stage {step.stage} {end}"
    error = SolveError(said or "docker failed with no error message", hint=hint)
    error.step = step
    return error


def _hint(said: str) -> str | None:
    return next((cure for cause, cure in _CAUSES if re.search(cause, said)), None)


def _lost_connection(builder: Builder, said: str, *, has_begun: bool) -> EngineError | None:
    # This is buildx's whole message when it times out waiting for a builder.
    never_came = _NO_CONNECTION.search(said) or said == "context deadline exceeded"
    is_lost = never_came or _LOST.search(said) or client.is_unreachable(said)
    if _is_commands_failure(said) or not is_lost:
        return None
    if builder.driver in client.REMOTE_DRIVERS or not has_begun:
        return client.dead_builder(builder.name, builder.driver, said)
    return EngineError(
        "Docker's engine stopped during the build, or the connection to it broke",
        hint="Start it and build again. Its log says why: `journalctl -u docker`.",
    )


def _local_image_hint(builder: Builder, said: str) -> str | None:
    image = _UNRESOLVED.search(said)
    if not image or builder.is_engine or not images.exists(builder.docker, image[1]):
        return None
    return (
        f"Only the local engine has this image, and the builder {builder.name} cannot see the "
        "engine's images. Push it to a registry, or build with --builder default."
    )
