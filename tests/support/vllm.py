"""The manifest of docs/vllm.md, in an empty project that has vLLM's file names."""

import re

from tests.support import projects
from tests.support.projects import REPOSITORY

GUIDE = (REPOSITORY / "docs/vllm.md").read_text()
MANIFEST = re.findall(r"```json\n(.*?)```", GUIDE, re.S)[0]
_STAGES = {
    "rocm_base": ("debs_wheel_release", "final"),
    "rocm": ("export_vllm_wheel_release", "vllm-openai"),
    "xpu": ("vllm-build", "vllm-openai"),
    "tpu": ("final",),
}
_EMPTY = (
    *(
        "tools/install_protoc.sh",
        "tools/install_gdrcopy.sh",
        "examples/a",
        "benchmarks/a",
        "tests/a",
        "patches/deep-ep.diff",
    ),
    *(
        f"requirements/{name}.txt"
        for name in ("build/cuda", "build/cpu", "test/cuda", "kv_connectors")
    ),
)


def project(root):
    made = projects.setuptools(root).write(dict.fromkeys(_EMPTY, ""))
    for name, stages in _STAGES.items():
        text = "".join(f"FROM $BASE_IMAGE AS {stage}\n" for stage in stages)
        made.write({f"docker/Dockerfile.{name}": f"ARG BASE_IMAGE=scratch\n{text}"})
    return made.write({"versions.json": MANIFEST}).commit()
