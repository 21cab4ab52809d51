"""Detect a project's "habits": how its build files turn on CUDA and choose GPUs.

This is pattern matching, so it only suggests settings. The wheel's checks do not rely on it.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from vbuild.common.protocol.gpu import GpuArch

# MYPKG_CUDA and MYPKG_WITH_CUDA are switches. MYPKG_USE_OLD_CUDA may be anything.
CUDA_SWITCH = re.compile(
    r"([A-Z0-9]+_|(\w+_)?(USE|WITH|ENABLE|BUILD|FORCE)_)?"
    r"CUDA(_(ENABLED?|SUPPORT|EXT|EXTENSIONS?|KERNELS|OPS))?"
)
# A name with one of these words is about something else.
OTHER_PURPOSE = re.compile(
    r"(^|_)(NO|SKIP|DISABLE|WITHOUT|TESTS?|STATIC|HOME|PATH|CPU|ROCM|HIP|DEBUG|VERBOSE|PROFILE"
    r"|SYSTEM|CHECK)(_|$)"
)
ASKS_DRIVER = 'asks nvidia-smi for the GPU, so "assume_gpu" is set'
GPU_VARIABLE = re.compile(r"\w*(?<![A-Z])(CUDA|GPU|SM|COMPUTE)_?(ARCH|CAPABILIT)\w*")


class Remark(NamedTuple):
    place: str
    """A file and a line."""
    text: str
    is_settled: bool
    """Whether a setting was written for it. If not, the user should look."""
    about_cuda: bool = True


@dataclass
class Habits:
    env: dict[str, str] = field(default_factory=dict)
    """The variables for every variant. The fields below are only for the CUDA variants."""
    cuda_env: dict[str, str] = field(default_factory=dict)
    config_settings: dict[str, str] = field(default_factory=dict)
    assume_gpu: bool = False
    asks_driver: bool = False
    old_standard: str = ""
    """Where its setup.py asks for a C++ standard before C++20, if it names no newer one."""
    gpu_archs: list[GpuArch] = field(default_factory=list)
    """The GPUs that the project itself lists."""
    gpu_switch: str = ""
    """Where the project has a switch for its GPUs, and how to set that, as a sentence."""
    possible_switch: str = ""
    """The same for a variable whose form is unclear."""
    fixed_gpus: str = ""
    """A place at which it gives nvcc GPUs of its own choice."""
    has_literal_flags: bool = False
    """Whether its setup.py spells out flags for particular GPUs."""
    is_beyond_switch: bool = False
    """Whether that choice holds whatever a switch says."""
    reads_torch_list: bool = False
    force_gpu_archs: bool = False
    remarks: list[Remark] = field(default_factory=list)

    @property
    def is_limited_switch(self) -> bool:
        """Whether the switch may only choose among fixed flags, and pass over any other GPU."""
        return bool(self.gpu_switch) and self.has_literal_flags


def gpu_list(text: str) -> tuple[str, list[GpuArch]] | None:
    """Parse a GPU list. Return the placeholder that has the same format, and the GPUs."""
    forms = {
        "{gpu_archs_numbers}": (r"\d{2,3}[af]?", ";"),
        "{gpu_archs}": (r"\d\d?\.\d[af]?(\+PTX)?", " "),
    }
    for placeholder, (one, separator) in forms.items():
        if all(re.fullmatch(one, word) for word in text.split(separator)):
            try:
                return placeholder, [GpuArch.parse(word) for word in text.split(separator)]
            except ValueError:
                return None
    return None
