"""Mangled input for our own parsers. `python -m tests.support.fuzz SECONDS` runs it long."""

import copy
import io
import json
import random
import struct
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import lz4.block
import zstandard

from vbuild.common.wheelcheck import fatbin
from vbuild.common.wheelcheck.elf import read_binary
from vbuild.core.dockerfile import inject_locks, parse
from vbuild.core.errors import InputError
from vbuild.core.jobs.projects import open_project
from vbuild.core.kernels.reading import kernels_in, read_entry, readable_name
from vbuild.core.manifest import load_manifest
from vbuild.core.plan import all_targets
from vbuild.core.render import render_files

FULL = {
    "format": 1,
    "python": ["3.12", "3.13", "3.14t"],
    "cpu_archs": ["x86_64", "aarch64"],
    "default": "13.0",
    "cuda": {
        "12.8": {
            "gpu_archs": ["8.0", "9.0+PTX"],
            "torch": ["2.9.1", "2.10.0"],
            "cpu_archs": ["x86_64"],
        },
        "13.0": {
            "gpu_archs": {"x86_64": ["8.0", "9.0a", "10.0"], "aarch64": ["9.0a", "10.0"]},
            "torch": "2.13.0",
            "runtime_image": "nvidia/cuda:13.0.3-base-ubuntu24.04",
            "wheel": {"label": False},
        },
    },
    "cpu": {"torch": "2.13.0"},
    "exclude": ["cu128-*-cp314t-*"],
    "setup": {"run": "true", "files": ["setup.py"]},
    "env": {"ARCHS": "{gpu_archs_cmake}"},
    "wheel": {"max_size_mb": 500, "label": "{variant}"},
    "test": {"import": ["mod"], "requires": ["pytest"], "command": "pytest"},
    "image": {"repository": "example.com/mod", "entrypoint": ["mod"], "env": {"A": "b"}},
    "images": {"a": {"user": "root", "copy": {"mod": "/mod"}}, "b": {"from": "a", "setup": "true"}},
    "profiles": {
        "nightly": {"targets": ["cu130-*"], "torch_index_url": "https://example.com/{cuda_tag}"}
    },
    "ci": {
        "queues": {"aarch64": "arm"},
        "after": ["true"],
        "steps": [{"name": "s", "run": "true"}],
    },
    "render": {"dir": "docker", "pipeline": "ci.yml"},
}
_MORE_TARGETS = {
    "variants": {"avx2": {"torch": "2.13.0", "env": {"ISA": {"x86_64": "avx2"}}}},
    "packages": {"more": {"package_dir": "csrc", "targets": ["avx2"], "wheel": {"label": False}}},
}
_VALUES = (
    None,
    True,
    False,
    0,
    -1,
    1e999,
    3.10,
    "",
    " ",
    "\n",
    "\0",
    "\ud800",
    "9" * 5000,
    "\u0663",
)
_VALUES += (
    "3.12",
    "12.9",
    "*",
    "{",
    "..",
    "/",
    "-r x",
    "http://[",
    "a" * 300,
    [],
    {},
    [[]],
    [None],
)


def _slots(data):
    for key in list(data) if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], (dict, list)):
            yield from _slots(data[key])


def mangle_manifest(rng):
    data = copy.deepcopy({**FULL, **_MORE_TARGETS})
    for _ in range(rng.randint(1, 2)):
        slots = list(_slots(data))
        (holder, key), (other, other_key) = rng.choice(slots), rng.choice(slots)
        value = copy.deepcopy(rng.choice([rng.choice(_VALUES), other[other_key]]))
        if isinstance(holder, dict) and rng.random() < 0.3:
            key = str(rng.choice([other_key, rng.choice(_VALUES)]))
        holder[key] = value
    text = json.dumps(data, indent=rng.choice([None, 1]))
    return mangle_bytes(rng, text.encode()).decode(errors="replace") if rng.random() < 0.2 else text


def mangle_bytes(rng, data, pieces=(b"\0", b"\xff" * 8, b"\0" * 8, b'"', b"\\", b"\n", b"}")):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at, piece = (
            rng.randrange(len(data)),
            rng.choice([*pieces, rng.randbytes(rng.randint(1, 4))]),
        )
        data[at : at + rng.choice([0, len(piece), len(piece)])] = piece
    return bytes(data[: rng.choice([None] * 9 + [rng.randrange(len(data))])])


def fatbin_of(*entries, codec=""):
    """Each entry is a kind, 1 for PTX or 2 for a cubin, a GPU's number, and perhaps the code."""
    body = b""
    for kind, gpu, *code in entries:
        plain = code[0] if code else bytes(8)
        flags, pack = _CODECS[codec]
        packed = pack(plain)
        padded = packed + bytes(-len(packed) % 8)
        sizes = (len(padded), len(packed) if codec else 0)
        body += struct.pack("<HxxIQI8xI8xQ8xQ", kind, 64, *sizes, gpu, flags, len(plain)) + padded
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


_CODECS = {
    "": (0, bytes),
    "lz4": (0x2000, partial(lz4.block.compress, store_size=False)),
    "zstd": (0x8000, zstandard.compress),
}


def cubin_of(kernels):
    """The least ELF file with these kernels, each a symbol and its code, and a device function."""
    names, symbols, sections = b"\0", bytes(24), []
    for number, (name, code) in enumerate({**kernels, "helper": b"x"}.items(), 3):
        other = 0x10 if name in kernels else 0
        symbols += struct.pack("<IBBH16x", len(names), 0x12, other, number)
        names += name.encode() + b"\0"
        sections.append((1, code, 0))
    body, table = b"", bytes(64)
    for kind, content, link in [(3, names, 0), (2, symbols, 1), *sections]:
        table += struct.pack("<4xI16xQQI20x", kind, 64 + len(body), len(content), link)
        body += content
    header = struct.pack("<5s35xQ12xHxx", b"\x7fELF\x02", 64 + len(body), len(table) // 64)
    return header + body + table


def _manifest(rng, folder):
    (folder / "setup.py").write_text("setup(name='mod')")
    (folder / "versions.json").write_text(mangle_manifest(rng))
    with suppress(InputError):
        manifest = load_manifest(folder, profile=rng.choice([None, "nightly"]))
        all_targets(manifest)
        render_files(manifest, open_project(manifest), print)


def _device_code(rng, folder):
    code = (2, 80, mangle_bytes(rng, cubin_of({"_Z1fv": b"code"}))), (1, 90, b"\n.entry f(){}")
    data = mangle_bytes(rng, fatbin_of(*code, codec=rng.choice(list(_CODECS))) * 2)
    file = io.BytesIO(data)
    for entry in list(fatbin.read_fatbins(file, 0, len(data) + rng.choice([0, 0, 99]), [])):
        with suppress(ValueError):
            for symbol, _ in kernels_in(read_entry(file, entry), is_ptx=entry.gpu.ptx):
                readable_name(symbol)
    # Headers and tables lie at the two ends of an ELF file.
    elf = Path(struct.__file__).parent.glob("lib-dynload/_bisect*.so")
    whole = next(elf, Path("/bin/true")).read_bytes()
    ends = mangle_bytes(rng, whole[:2500] + whole[-2500:])
    (folder / "lib.so").write_bytes(ends[:2500] + whole[2500:-2500] + ends[2500:])
    with suppress(ValueError):
        read_binary(folder / "lib.so")


def _dockerfile(rng, _):
    source = (Path(__file__).parents[2] / "docker/Dockerfile.cpu").read_bytes()
    pieces = (
        b"\\\n",
        b"<<A\n",
        b"\nA\n",
        b"'",
        b'"',
        b"\r",
        b"#",
        b"${",
        b",",
        b"\nFROM ",
        b"--mount=",
    )
    text = mangle_bytes(rng, source.replace(b",sharing=locked", b""), pieces).decode(
        errors="replace"
    )
    with suppress(InputError):
        assert parse(text, "").text == text
        assert inject_locks(locked := inject_locks(text)) == locked


if __name__ == "__main__":
    for case in (_manifest, _device_code, _dockerfile):
        end, seed, faults = time.monotonic() + float(sys.argv[1]), 0, {}
        with tempfile.TemporaryDirectory() as scratch:
            while time.monotonic() < end:
                try:
                    case(random.Random(seed := seed + 1), Path(scratch))
                except Exception as error:
                    faults.setdefault(repr(error)[:80], seed)
        print(f"{case.__name__[1:]}: {seed} rounds, faults by their first seed: {faults}")
