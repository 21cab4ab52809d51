"""The `nvidia-smi` of "assume_gpu". It answers the queries by which builds choose their GPUs."""

import argparse
import os


def main() -> str | None:
    parser = argparse.ArgumentParser("nvidia-smi")
    parser.add_argument("--query-gpu", default="")
    parser.add_argument("--format", default="")
    parser.add_argument("-i", "--id", type=int)
    asked, _ = parser.parse_known_args()
    capabilities = os.environ["VBUILD_ASSUMED_GPUS"].split()
    gpus = [
        {
            "index": str(number),
            "compute_cap": own,
            "count": str(len(capabilities)),
            "name": f"Assumed GPU sm_{own.replace('.', '')}",
        }
        for number, own in enumerate(capabilities)
        if asked.id in (None, number)
    ]
    if not asked.query_gpu:
        print("\n".join(f"GPU {gpu['index']}: {gpu['name']}" for gpu in gpus))
        return None
    fields = [name.strip().removeprefix("gpu_") for name in asked.query_gpu.split(",")]
    if unknown := [name for name in fields if not gpus or name not in gpus[0]]:
        return f'nvidia-smi: this is the stand-in of "assume_gpu", which does not know {unknown[0]}'
    rows = [[gpu[name] for name in fields] for gpu in gpus]
    for row in rows if "noheader" in asked.format else [fields, *rows]:
        print(", ".join(row))
    return None
