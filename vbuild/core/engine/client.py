"""Find the docker command, and run short queries with it."""

import re
import shutil
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, TypeVar

from vbuild.core.errors import EngineError

if TYPE_CHECKING:
    from python_on_whales import DockerClient

T = TypeVar("T")

OLDEST_BUILDX = (0, 13)
OLDEST_BUILDKIT = (0, 12)
# Builders with these drivers do not use the local engine.
REMOTE_DRIVERS = ("remote", "kubernetes")
ANSWER_SECONDS = 120
_UNREACHABLE = re.compile(
    r"Cannot connect to the Docker daemon|error during connect|failed to connect to the docker"
    r"|permission denied while trying to connect|Error while dialing|driver not connecting",
    re.IGNORECASE,
)


class Refusal(Exception):
    """Docker ran and reported an error. The message is Docker's own."""


class Unreadable(Refusal):
    """Docker answered in a form that python-on-whales does not know."""


def find_docker() -> list[str]:
    if not shutil.which("docker"):
        if shutil.which("podman"):
            raise podman()
        raise EngineError(
            "Docker is not installed: there is no docker on PATH",
            hint="Install Docker Engine with its buildx plugin: "
            "https://docs.docker.com/engine/install/",
        )
    from python_on_whales import DockerClient

    return [str(word) for word in DockerClient().docker_cmd]


def query(
    docker: Sequence[str],
    call: "Callable[[DockerClient], T]",
    *,
    seconds: float | None = ANSWER_SECONDS,
) -> T:
    """Make a short call through python-on-whales. `docker` is the command and its flags."""
    # Import lazily: this takes longer than a fully cached build, which never needs it.
    from python_on_whales import DockerClient, DockerException
    from python_on_whales.client_config import ParsingError

    answer: Future[T] = Future()

    def work() -> None:
        try:
            answer.set_result(call(DockerClient(client_call=list(docker))))
        except DockerException as error:
            answer.set_exception(_refusal(error.stdout or "", error.stderr or ""))
        except (ParsingError, ValueError) as error:
            answer.set_exception(Unreadable(str(error).splitlines()[0]))
        except Exception as error:
            answer.set_exception(error)

    # The library has no time limit of its own.
    threading.Thread(target=work, daemon=True).start()
    if not wait([answer], seconds).done:
        raise _no_answer(seconds)
    return answer.result()


def ask(docker: Sequence[str], *arguments: str, seconds: float | None = ANSWER_SECONDS) -> str:
    """The output of a short command that python-on-whales does not support."""
    try:
        done = subprocess.run(
            [*docker, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired as error:
        raise _no_answer(seconds) from error
    if done.returncode:
        raise _refusal(done.stdout, done.stderr)
    return done.stdout


def _refusal(stdout: str, stderr: str) -> Refusal:
    return Refusal(stderr.strip().removeprefix("ERROR: ") or stdout.strip() or "it gave no reason")


def _no_answer(seconds: float | None) -> EngineError:
    return EngineError(
        f"docker gave no answer in {seconds} s",
        hint="Check the engine and the network to it. `vbuild doctor` may say more.",
    )


def is_unreachable(text: str) -> bool:
    return bool(_UNREACHABLE.search(text))


def unreachable(text: str) -> EngineError:
    hint = "Start it (`sudo systemctl start docker`, or Docker Desktop), or correct DOCKER_HOST."
    if "permission denied" in text.lower():
        hint = "Join the docker group (`sudo usermod -aG docker $USER`), and log in again."
    return EngineError(f"Docker's engine cannot be reached: {text.splitlines()[0]}", hint=hint)


def dead_builder(name: str, driver: str, why: str) -> EngineError:
    """Return the error for an unreachable builder. Unless it is remote, the engine is at fault."""
    if driver not in REMOTE_DRIVERS:
        return unreachable(why)
    return EngineError(
        f"the builder {name} cannot be reached: {why.splitlines()[0]}",
        hint=f"Start its BuildKit, and check its address and certificates with `docker buildx "
        f"inspect {name}`. Or choose another with --builder.",
    )


def podman() -> EngineError:
    return EngineError(
        "this machine has Podman in Docker's place, and vbuild needs BuildKit, which Podman lacks",
        hint="Install Docker Engine with its buildx plugin, or only the docker client and buildx "
        "with a `remote` builder.",
    )


def version_in(text: str) -> tuple[int, ...] | None:
    """Parse a version. Return None if there is none, or for the 0.0.0 of an unversioned build."""
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    numbers = tuple(map(int, found.groups())) if found else ()
    return numbers if any(numbers) else None


def check_buildx(docker: Sequence[str]) -> str:
    """Check that buildx is installed and new enough, and return its version."""
    install = "Install a current docker-buildx-plugin: https://github.com/docker/buildx#installing"
    try:
        words = query(docker, lambda client: client.buildx.version()).split()
    except Refusal as error:
        raise EngineError("Docker's buildx plugin is not installed", hint=install) from error
    if words[:1] == ["buildah"]:
        raise podman()
    version = words[1] if len(words) > 1 else "unknown"
    if (version_in(version) or OLDEST_BUILDX) < OLDEST_BUILDX:
        needed = ".".join(map(str, OLDEST_BUILDX))
        raise EngineError(f"buildx {version} is too old: {needed} is needed", hint=install)
    return version
