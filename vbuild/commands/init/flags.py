"""The flags of `vbuild init`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from vbuild.common.protocol import gpu
from vbuild.core.errors import InputError
from vbuild.core.manifest import values


@dataclass(frozen=True)
class Asked:
    sources: Sequence[str] = ()
    cuda: Sequence[str] = ()
    cpu: bool = False
    python: Sequence[str] = ()
    torch: Sequence[str] = ()
    gpu_archs: Sequence[str] = ()
    ci: str | None = None
    ignore_dockerfile: bool = False
    stage: str | None = None
    wheel_dir: str | None = None

    def normalised(self) -> "Asked":
        return replace(
            self,
            cuda=_read("--cuda", values.cuda_version, self.cuda),
            python=_read("--python", values.python_version, self.python),
            torch=list(dict.fromkeys(_read("--torch", values.torch_version, self.torch))),
            gpu_archs=_asked_gpus(self.gpu_archs),
        )


def _read(flag: str, normal: Callable[[str], str], texts: Sequence[str]) -> list[str]:
    try:
        return [normal(text) for text in texts]
    except ValueError as error:
        raise InputError(str(error), where=flag) from error


def _asked_gpus(lists: Sequence[str]) -> list[str]:
    if not lists:
        return []
    hint = 'Write it as "8.0 9.0+PTX".'
    try:
        gpus = gpu.parse_list(" ".join(lists))
    except ValueError as error:
        raise InputError(str(error), where="--gpu-archs", hint=hint) from error
    if not gpus:
        raise InputError("names no GPU", where="--gpu-archs", hint=hint)
    return list(dict.fromkeys(map(str, gpus)))
