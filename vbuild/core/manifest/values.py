"""The value types of a manifest: the forms that users may write, and their normal form."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator

from vbuild.common.protocol.gpu import GpuArch
from vbuild.common.wheelcheck.findings import CHECK_NAMES
from vbuild.core.errors import did_you_mean

DOCKER_ARCHS = {"x86_64": "amd64", "aarch64": "arm64"}
EVERY_ARCH = "*"


def _matching(pattern: str, what: str) -> AfterValidator:
    return AfterValidator(lambda value: _check_match(value, pattern, what))


def _check_match(value: str, pattern: str, what: str) -> str:
    if not re.fullmatch(pattern, value, re.ASCII):
        raise ValueError(f'"{value}" is not {what}')
    return value


def cpu_arch(value: str) -> str:
    name = value.strip().lower().removeprefix("linux/").replace("-", "_")
    for arch, docker_name in DOCKER_ARCHS.items():
        if name in (arch, docker_name):
            return arch
    raise ValueError(f'"{value}" is not a CPU architecture: use x86_64 or aarch64')


def python_version(value: str) -> str:
    """Normalise a Python version to the form `3.12` or `3.14t`. `cp312` is accepted too."""
    match = re.fullmatch(r"(?:cp3|3\.)([0-9]{1,2})(t?)", value.strip())
    if not match:
        raise ValueError(f'"{value}" is not a Python version such as "3.12" or "3.14t"')
    if int(match[1]) < 8:
        meant = f' Did you mean "3.{match[1]}0"?' if match[1] == "1" else ""
        raise ValueError(f"Python {value} is too old: 3.8 is the oldest that can work.{meant}")
    if match[2] and int(match[1]) < 13:
        raise ValueError(f"there is no Python {value}: free-threaded builds start at 3.13t")
    return f"3.{int(match[1])}{match[2]}"


def cuda_version(value: str) -> str:
    """Normalise a CUDA version to the form `12.9` or `12.9.1`. `cu129` is accepted too."""
    text = value.strip().lower()
    if match := re.fullmatch(r"cu([1-9][0-9])([0-9])", text):
        return f"{match[1]}.{match[2]}"
    if not re.fullmatch(r"[1-9][0-9]\.[0-9](\.[0-9]{1,2})?", text):
        raise ValueError(f'"{value}" is not a CUDA release such as "12.9"')
    return text


def torch_version(value: str) -> str:
    pattern = r"\d{1,3}\.\d{1,3}(\.\d+((a|b|rc|\.dev|\.post)\d+)?)?"
    return _check_match(value, pattern, 'a torch version such as "2.13.0", with no label')


def release_of(version: str) -> str:
    """The first two numbers of a CUDA or torch version."""
    return ".".join(version.split(".")[:2])


def split_image(image: str) -> tuple[str, str, str]:
    """An image's repository, tag and digest. The last two may be empty."""
    name, _, digest = image.partition("@")
    repository, colon, tag = name.rpartition(":")
    return (repository, tag, digest) if colon and "/" not in tag else (name, "", digest)


def _manylinux(value: str) -> str:
    match = re.fullmatch(r"(?:manylinux_?)?2[._]([0-9]{1,2})", value.strip())
    if not match:
        alias = ', or "2_17" for manylinux2014' if "2014" in value else ""
        raise ValueError(f'"{value}" is not a manylinux policy such as "2_28"{alias}')
    return f"2_{match[1]}"


def _public_url(value: str) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https", "file"):
        raise ValueError("is not an http, https or file URL")
    if "@" in parts.netloc:
        raise ValueError(
            "holds credentials, which would be committed: remove them, "
            "and build with --secret id=netrc,src=FILE"
        )
    return value


def _queue(value: str) -> str:
    try:
        return value if value == "gpu" else cpu_arch(value)
    except ValueError:
        raise ValueError(f'"{value}" is none of x86_64, aarch64 and gpu') from None


def _pinned_source(value: str) -> str:
    if re.fullmatch(r"[A-Za-z][\w-]*(\[.*\])?\s*([<>=!~].*)?", value.strip()):
        raise ValueError("is a name, and PyPI's vbuild is another program: give a path or a URL")
    return value


def _source(value: str) -> str:
    # Few manifests need this, and its imports are slow.
    from vbuild.common.sources import spec

    spec.parse(value)
    return value.strip()


def _check_name(value: str) -> str:
    if value not in CHECK_NAMES:
        hint = did_you_mean(value, CHECK_NAMES) or f"The checks are: {', '.join(CHECK_NAMES)}."
        raise ValueError(f'"{value}" is not a check. {hint}')
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def as_script(value: Any) -> Any:
    """Accept a string or a list of lines as shorthand for `{"run": ...}`."""
    if isinstance(value, list) and all(isinstance(line, str) for line in value):
        value = "\n".join(value)
    return {"run": value} if isinstance(value, str) else value


def _words(value: Any) -> Any:
    """Accept one string as a list of words, split at blanks, commas and semicolons."""
    return re.findall(r"[^\s;,]+", value) if isinstance(value, str) else value


def _unique(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(values))


def _some(values: tuple[str, ...]) -> tuple[str, ...]:
    if not values:
        raise ValueError("is empty: name at least one")
    return values


def _one_line(value: str) -> str:
    if not (value.isprintable() and 0 < len(value) < 2000):
        raise ValueError("must be a path, on one line")
    return value


def _absolute(value: str) -> str:
    if not value.startswith("/"):
        raise ValueError(f'"{value}" must start with /')
    return value


def _per_arch(value: Any) -> Any:
    return value if isinstance(value, dict) else {EVERY_ARCH: value}


def arch_key(value: str) -> str:
    return value if value == EVERY_ARCH else cpu_arch(value)


_OneOrMore = str | list[str]
_list = BeforeValidator(_listed, json_schema_input_type=_OneOrMore)
_word_list = BeforeValidator(_words, json_schema_input_type=_OneOrMore)
_no_repeats = AfterValidator(_unique)
_not_empty = AfterValidator(_some)

Texts = Annotated[tuple[str, ...], _list]
Url = Annotated[str, AfterValidator(_public_url)]
PinnedSource = Annotated[str, AfterValidator(_pinned_source)]
Source = Annotated[str, AfterValidator(_source)]
Urls = Annotated[tuple[Url, ...], _list]
Variable = Annotated[str, _matching(r"[A-Za-z_]\w*", "a variable's name")]
Variables = Annotated[tuple[Variable, ...], _word_list, _no_repeats]
Name = Annotated[str, _matching(r"[A-Za-z0-9][\w.-]*", "a name of letters, digits, ., _ and -")]
Names = Annotated[tuple[Name, ...], _word_list, _no_repeats]
# A Word becomes part of target names, labels and tags.
_WORD = r"(?=.{1,60}$)[A-Za-z0-9]+([._-][A-Za-z0-9]+)*"
Word = Annotated[
    str, _matching(_WORD, "a name of up to 60 letters and digits, joined by ., _ or -")
]
Words = Annotated[tuple[Word, ...], _word_list, _no_repeats]
User = Annotated[
    str, _matching(r"\w[\w.-]*(:\w[\w.-]*)?", 'a user such as "root", "2000" or "2000:0"')
]
OneLine = Annotated[str, AfterValidator(_one_line)]
AbsolutePath = Annotated[OneLine, AfterValidator(_absolute)]
LabelName = Annotated[str, _matching(r"\w[\w./-]*", "a label's name")]
ToolVersion = Annotated[str, _matching(r"[\w.-]+", "a version")]
_DIGEST = r"sha256:[0-9a-f]{64}"
Image = Annotated[str, _matching(rf"[A-Za-z0-9][\w./:-]*(@{_DIGEST})?", "the name of an image")]
# An image name that may hold placeholders. The plan checks it again once they are filled in.
_IMAGE_PATTERN = r"(?![./:_-])([\w./:-]|\{\w+\})+"
ImagePattern = Annotated[str, _matching(f"{_IMAGE_PATTERN}(@{_DIGEST})?", "the name of an image")]
CheckNames = Annotated[tuple[Annotated[str, AfterValidator(_check_name)], ...], _word_list]
Digest = Annotated[str, _matching(_DIGEST, "a sha256 digest")]
Manylinux = Annotated[str, AfterValidator(_manylinux)]
CudaVersion = Annotated[str, AfterValidator(cuda_version)]
CpuArch = Annotated[str, AfterValidator(cpu_arch)]
Queue = Annotated[str, AfterValidator(_queue)]
CpuArchs = Annotated[tuple[CpuArch, ...], _word_list, _no_repeats, _not_empty]
_Python = Annotated[str, AfterValidator(python_version)]
Pythons = Annotated[tuple[_Python, ...], _word_list, _no_repeats, _not_empty]
_Torch = Annotated[str, AfterValidator(torch_version)]
Torches = Annotated[tuple[_Torch, ...], _list, _no_repeats]
_Gpu = Annotated[str, AfterValidator(lambda value: str(GpuArch.parse(value)))]
_Gpus = Annotated[tuple[_Gpu, ...], _word_list, _no_repeats, _not_empty]
_ArchKey = Annotated[str, AfterValidator(arch_key)]
GpusPerArch = Annotated[
    dict[_ArchKey, _Gpus],
    BeforeValidator(_per_arch, json_schema_input_type=_OneOrMore | dict[str, _OneOrMore]),
]
ImagePerArch = Annotated[
    dict[_ArchKey, ImagePattern],
    BeforeValidator(_per_arch, json_schema_input_type=str | dict[str, str]),
]
