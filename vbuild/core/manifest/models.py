"""The manifest's keys. Their descriptions become the JSON Schema and the reference page."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from vbuild.common.protocol.arguments import MOST_SHARDS
from vbuild.core.manifest import catalog
from vbuild.core.manifest import values as v


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Setup(Model):
    run: str = Field(
        "", description="A shell script that installs more, run once in a cached layer."
    )
    files: v.Texts = Field(
        (), description="The project's files and folders that the script needs. It sees no others."
    )


Script = Annotated[
    Setup, BeforeValidator(v.as_script, json_schema_input_type=str | list[str] | Setup)
]


class Tools(Model):
    uv: v.ToolVersion = Field(
        catalog.TOOLS["uv"], description="The version of uv, which installs every Python package."
    )
    auditwheel: v.ToolVersion = Field(
        catalog.TOOLS["auditwheel"],
        description="The version of auditwheel, which bundles libraries.",
    )
    patchelf: v.ToolVersion = Field(
        catalog.TOOLS["patchelf"], description="The version of patchelf, which edits RPATHs."
    )
    ccache: v.ToolVersion = Field(
        catalog.TOOLS["ccache"],
        description="The version of ccache to download, if the image has none of 4.12.3 or newer. "
        "vbuild must know its checksum.",
    )
    cmake: v.ToolVersion = Field(
        catalog.TOOLS["cmake"], description="The version of CMake, unless the project requires one."
    )
    ninja: v.ToolVersion = Field(
        catalog.TOOLS["ninja"], description="The version of ninja, unless the project requires one."
    )
    rust: v.ToolVersion = Field(
        catalog.TOOLS["rust"],
        description="The version of Rust, unless the image has cargo. "
        "A `rust-toolchain.toml` wins over both.",
    )


class Wheel(Model):
    label: str | bool = Field(
        True,
        description="The version's label. `true` is the variant's name, and `false` is none.",
    )
    abi: Literal["abi3", "none"] | None = Field(
        None,
        description="`abi3` or `none`, if one wheel serves every Python. CI then builds it once.",
    )
    strip: bool = Field(
        True, description="`false` keeps debug symbols. Builds are then not reproducible."
    )
    pin_torch: bool | None = Field(
        None,
        description="Whether the wheel requires the torch that it was built on. Default: if it "
        "uses torch's C++ ABI.",
    )
    cuda_libs: Literal["pypi", "system"] | None = Field(
        None,
        description="Where NVIDIA's libraries come from, without torch. `pypi`, the default: the "
        "wheel requires NVIDIA's wheels. `system`: users install a toolkit.",
    )
    device_code: Literal["all", "any", "optional"] = Field(
        "all",
        description="`all`: a CUDA wheel must have code for each of `gpu_archs`. `any`: for at "
        "least one GPU, and a missing one gets a warning. `optional`: for all, or for none.",
    )
    max_size_mb: float | None = Field(
        None, gt=0, allow_inf_nan=False, description="A larger wheel, in MiB, fails its checks."
    )
    external_libs: v.Texts = Field(
        (), description="Globs for libraries that users install themselves."
    )
    must_contain: v.Texts = Field((), description="Globs that must each match a file in the wheel.")
    allow: v.CheckNames = Field((), description="Checks to waive. Each waiver is printed.")


class Test(Model):
    imports: v.Texts | None = Field(
        None,
        alias="import",
        description="Modules to import. `*`, the default, is every compiled one.",
    )
    requires: v.Texts = Field(
        (), description="What the test commands need installed. `-r FILE` reads a file."
    )
    command: str = Field(
        "", description="A shell command that must pass in each build, with the wheel installed."
    )
    gpu_command: str = Field(
        "", description="The command that `vbuild test` runs on a real GPU. Default: `command`."
    )
    timeout_minutes: float | None = Field(
        None,
        gt=0,
        le=30_000,
        description="The time limit of each command, and of each checked import. Default: none.",
    )


class Image(Model):
    repository: v.ImagePattern | None = Field(
        None, description="The repository that images are tagged in and pushed to."
    )
    tags: v.Texts = Field(
        ("{version}-{variant}-{python_tag}",),
        description="The image's tags, which may hold placeholders.",
    )
    entrypoint: v.Texts = Field((), description="The program, and its first arguments.")
    system_packages: v.Texts = Field(
        (), description="System packages to install, with the base's apt or dnf."
    )
    requires: v.Texts = Field(
        (), description="More Python packages to install. `-r FILE` reads a file."
    )
    env: dict[v.Variable, str] = Field({}, description="The image's environment variables.")
    governor: bool = Field(True, description="`false` turns the thread governor off.")
    runtime_image: v.ImagePattern | None = Field(
        None, description="This image's base, in place of the variant's `runtime_image`."
    )
    user: v.User = Field(
        "10001:10001", description="Who the image runs as: a name or a number, and maybe `:GROUP`."
    )
    workdir: v.AbsolutePath = Field("/home/app", description="The folder that it starts in.")
    labels: dict[v.LabelName, str] = Field({}, description="More labels for the image.")
    copies: dict[v.OneLine, v.OneLine] = Field(
        {}, alias="copy", description="Files and folders of the project, and where each goes."
    )
    setup: Script = Field(default_factory=Setup)
    packages: v.Words | None = Field(
        None, description="Which of `packages` to install, besides the required. Default: all."
    )
    stage: v.Name | None = Field(
        None, description="With `dockerfile`: the stage that is this image. Default: `stage`."
    )
    build_args: dict[v.Variable, str] = Field(
        {}, description="With `dockerfile`: more build arguments, for this image alone."
    )


class NamedImage(Image):
    parent: str | None = Field(
        None, alias="from", description="The named image to take settings from. Default: `image`."
    )
    targets: v.Texts = Field(
        (), description="Variants, and globs for targets, that have this image. Default: all."
    )


class Settings(Model):
    """What may stand at the top level or in a variant."""

    python: v.Pythons = Field((), description="Python versions, such as `3.12` or `3.14t`.")
    cpu_archs: v.CpuArchs = Field(("x86_64",), description="`x86_64`, `aarch64` or both.")
    manylinux: v.Manylinux = Field(
        "2_28", description="The manylinux policy, and so the oldest glibc, to support."
    )
    gpu_archs: v.GpusPerArch = Field(
        {}, description="GPUs, such as `8.0`, `9.0a` or `12.0+PTX`; or a list per CPU architecture."
    )
    force_gpu_archs: bool = Field(
        False,
        description="Gives each nvcc call the GPUs of `gpu_archs`, whatever the project's own "
        "flags say.",
    )
    torch: v.Torches | None = Field(
        None, description="The torch version to build on. In a list, each makes a variant."
    )
    torch_index_url: v.Url | None = Field(
        None, description="Where torch comes from, in place of PyTorch's index for the variant."
    )
    assume_gpu: bool = Field(
        False,
        description="While the backend runs, torch and `nvidia-smi` report the GPUs of "
        "`gpu_archs`. This is for a build that asks, as with `torch.cuda.is_available()`.",
    )
    builder_image: v.ImagePerArch = Field(
        {}, description="The manylinux image to compile in. Default: from the catalog."
    )
    runtime_image: v.ImagePattern | None = Field(
        None, description="The base of runtime images. Default: from the catalog."
    )
    tools: Tools = Field(default_factory=Tools)
    rust: bool | None = Field(
        None, description="Whether to install Rust. Default: if the project uses it."
    )
    system_packages: v.Texts = Field(
        (), description="Packages to install in the builder image, with dnf."
    )
    setup: Script = Field(default_factory=Setup)
    build_requires: v.Texts = Field(
        (), description="More build requirements. `-r FILE` reads a file."
    )
    index_url: v.Url | None = Field(None, description="The package index, in place of PyPI.")
    extra_index_urls: v.Urls = Field(
        (), description="More package indexes, which are searched first."
    )
    secrets: v.Names = Field(
        (), description="Ids of secrets that the rendered files mount, for plain bake."
    )
    before_build: str = Field(
        "",
        description="A shell script to run before each build. What it exports reaches the build.",
    )
    env: dict[v.Variable, str] = Field({}, description="Environment variables for the build.")
    build_args: dict[v.Variable, str] = Field(
        {}, description="Like `env`, but `--build-arg` can override these."
    )
    config_settings: dict[str, v.Texts] = Field(
        {}, description="Settings for the build backend, as for pip's `--config-settings`."
    )
    incremental: bool = Field(
        True,
        description="`false` runs every command, and replays none. ccache still serves objects.",
    )
    nvcc_threads: int = Field(1, ge=1, le=256, description="How many threads each nvcc runs.")
    job_memory_gb: float = Field(
        2,
        gt=0,
        allow_inf_nan=False,
        description="The memory, in GiB, to allow for each compiler or nvcc thread, until the "
        "project's compiles have been measured.",
    )
    dockerfile: str | None = Field(
        None, description="A Dockerfile of your own, to build in place of vbuild's."
    )
    stage: v.Name | None = Field(None, description="The stage of `dockerfile`. Default: its last.")
    wheel_dir: str | None = Field(
        None, description="Where that stage has its wheels. Without it, the stage becomes an image."
    )
    wheel: Wheel = Field(default_factory=Wheel)
    test: Test = Field(default_factory=Test)
    image: Image = Field(default_factory=Image)
    images: dict[v.Word, NamedImage] = Field(
        {}, description="Named images, which are built in place of `image` and take its keys."
    )


class NamedVariant(Settings):
    """A variant with a name of its own."""

    cuda: v.CudaVersion | None = Field(None, description="Its CUDA release. Default: no CUDA.")


class Package(Settings):
    """Another package: of the same repository, or someone else's."""

    package_dir: str | None = Field(None, description="Its folder, inside the context.")
    source: v.Source | None = Field(
        None,
        description="Where its sources come from, in place of a folder: a requirement, an "
        "archive's URL or a git URL.",
    )
    patches: v.Texts = Field((), description="Unified diffs to apply to `source`, in order.")
    name: v.Name | None = Field(None, description="Its distribution's name. Default: detected.")
    targets: v.Texts = Field(
        (), description="Variants, and globs for targets, to build it beside. Default: all."
    )


class Profile(Settings):
    """Settings that win over the top level's and the variants'."""

    targets: v.Texts = Field(
        (), description="Variants, and globs for targets, that it selects. Default: all."
    )
    publish: bool = Field(
        False, description="Lets its pipeline publish under the release's own tags and labels."
    )


class CiStep(Model):
    name: v.Word = Field(description="Its name in the pipeline, and in another step's `after`.")
    run: v.Texts = Field(description="Shell, run in a checkout with the wheels in `dist`.")
    after: v.Words = Field(
        ("wheels",), description="`wheels`, `images`, `publish` or other steps to wait for."
    )
    approve: bool = Field(False, description="Makes it wait until a person approves it.")
    queue: str | None = Field(None, description="The agents or runners that run it.")


class Ci(Model):
    install: v.PinnedSource | None = Field(
        None,
        description="A path, wheel or git URL of vbuild, from which the pipelines and the rendered "
        "Dockerfiles install it. Default: pipelines take the one on PATH.",
    )
    before: v.Texts = Field(
        (), description="Commands to run at the start of each step, such as a login."
    )
    after: v.Texts = Field((), description="Commands that publish the wheels, which are in `dist`.")
    lint: v.Texts | None = Field(
        None, description="The files and folders that the check step lints. Default: all."
    )
    secrets: v.Variables = Field(
        (), description="The names of the GitHub secrets that the steps get as variables."
    )
    pages: bool = Field(True, description="`false` leaves GitHub Pages, and the index, alone.")
    verify: bool = Field(False, description="Makes the builds of a tag use `--verify`.")
    pypi: bool = Field(
        True, description='Whether the wheels with `"label": false` are meant for PyPI.'
    )
    pypi_limit_mb: float = Field(
        100,
        gt=0,
        allow_inf_nan=False,
        description="PyPI's limit for a file, in MiB, if it has raised yours.",
    )
    queues: dict[v.Queue, str] = Field(
        {}, description="The agents or runners for each CPU architecture, and for `gpu` tests."
    )
    cache: v.Image | None = Field(None, description="A registry's repository for the shared cache.")
    timeout_minutes: int = Field(240, ge=1, description="The time limit of each step, in minutes.")
    shards: int = Field(
        1, ge=1, le=MOST_SHARDS, description="The machines that share each variant's compile."
    )
    steps: tuple[CiStep, ...] = Field((), description="The project's own steps.")


class Render(Model):
    dir: str = Field("docker", description="Where Dockerfiles and the bake file go.")
    pipeline: str | Literal[False] = Field(
        ".buildkite/pipeline.yml", description="Where Buildkite's pipeline goes. `false`: nowhere."
    )
    github: str | Literal[False] = Field(
        False, description="Where a GitHub Actions workflow goes. Default: nowhere."
    )
    templates: str | None = Field(
        None, description="A folder of Jinja templates that extend vbuild's."
    )


class Document(Settings):
    """A vbuild manifest."""

    json_schema: str | None = Field(
        None, alias="$schema", description="The path or URL of the JSON Schema, for editors."
    )
    format: int = Field(ge=1, le=1, description="The version of the manifest's format, which is 1.")
    name: v.Name | None = Field(None, description="The distribution's name. Default: detected.")
    context: str = Field(".", description="The folder whose files are sent to the build.")
    package_dir: str | None = Field(
        None, description="The package's folder, inside the context. Default: the context."
    )
    cuda: dict[v.CudaVersion, Settings] = Field(
        {}, description="A variant for each CUDA release, with its own settings."
    )
    cpu: Settings | None = Field(
        None, description="The variant without CUDA, with its own settings."
    )
    variants: dict[v.Word, NamedVariant] = Field(
        {}, description="Variants with names of their own, which are also their labels."
    )
    packages: dict[v.Word, Package] = Field(
        {}, description="More packages, built beside the main one if there is one."
    )
    default: str | None = Field(None, description="The variant to build when a command names none.")
    exclude: v.Texts = Field((), description="Variants, and globs for targets, to leave out.")
    digests: dict[v.Image, v.Digest] = Field(
        {}, description="The base images' digests, which `vbuild pin` writes."
    )
    profiles: dict[v.Name, Profile] = Field(
        {}, description="Named sets of targets and settings, chosen with `--profile`."
    )
    ci: Ci = Field(default_factory=Ci)
    render: Render = Field(default_factory=Render)
