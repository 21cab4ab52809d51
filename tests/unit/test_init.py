"""What `init` makes of a project."""

import json
import platform

import pytest

from tests.support import habits, projects


def init(project, vbuild, *flags):
    (project / "versions.json").unlink(missing_ok=True)
    said = vbuild("init", *flags).err
    return json.loads((project / "versions.json").read_text()), said


def test_init_writes_the_toolchain_out_and_overwrites_nothing(project, vbuild):
    assert "exists already" in vbuild("init", code=2).err
    project.replace("pyproject.toml", "version =", "requires-python = '>=3.13'\nversion =")
    manifest, said = init(project.write({"tests/k.cu": ""}), vbuild)
    assert manifest["python"] == ["3.13"] and "cuda" not in manifest and manifest["tools"]["uv"]
    assert manifest["test"] == {"import": ["mod", "*"], "timeout_minutes": 30}
    assert "setuptools.build_meta" in said
    manifest, _ = init(project, vbuild, "--cuda=12.9", "--cpu", "--python=3.14t")
    assert manifest["cuda"]["12.9"]["runtime_image"] == "nvidia/cuda:12.9.1-base-ubuntu24.04"
    assert manifest["python"] == ["3.14t"] and manifest["cpu"]["builder_image"]
    assert manifest["wheel"] == {"cuda_libs": "pypi"}


def test_init_in_a_folder_with_no_package(tmp_path, monkeypatch, vbuild):
    monkeypatch.chdir(tmp_path)
    assert "has no pyproject.toml or setup.py" in vbuild("init", code=2).err
    assert not list(tmp_path.iterdir())


@pytest.fixture
def on_torch(project):
    return project.write({"csrc/k.cu": "", "setup.py": "from torch.utils import cpp_extension\n"})


@pytest.mark.parametrize(
    ("to_build", "to_run", "flags", "written"),
    [
        ("setuptools", "torch", [], {"13.2": "2.16.0"}),
        ("torch", "torch", ["--cuda=12.8"], {"12.8": "2.11.0"}),
        ("torch", "torch", ["--python=3.10"], {"13.0": "2.14.1"}),
        ("torch==2.8.0+cu129", "torch", [], {"12.9": "2.8.0"}),
        ("torch", "torch>=2.15,<2.16", [], {"13.2": "2.15.0"}),
        ("torch>=2.15", "torch", ["--cuda=13.0"], {"13.0": "2.16.0"}),
        ("torch>=2.9", "torch<2.9.1", [], {"13.0": "2.9.0"}),
        ("torch>=2.17", "torch", [], {"13.2": "2.17.0"}),
        ("torch", "torch<2.5; sys_platform == 'darwin'", ["--cuda=13.4"], {"13.4": "2.16.0"}),
        ("torch<2.7; python_version < '3.12'", "torch", [], {"13.2": "2.16.0"}),
        ("torch<2.7; python_version >= '3.12'", "torch", [], {"12.6": "2.6.0"}),
        ("torch", "torch", ["--torch=2.8.0", "--torch=2.9.1"], {"12.9": ["2.8.0", "2.9.1"]}),
        ("torch", "torch", ["--torch=2.8", "--torch=2.16"], {"12.9": ["2.8"], "13.2": ["2.16"]}),
    ],
)
def test_init_writes_a_torch_that_the_project_allows(
    to_build, to_run, flags, written, on_torch, vbuild
):
    on_torch.pyproject([to_build], "setuptools.build_meta", f'dependencies = ["{to_run}"]')
    manifest, _ = init(on_torch, vbuild, *flags)
    assert {cuda: own["torch"] for cuda, own in manifest["cuda"].items()} == written
    assert manifest["wheel"]["pin_torch"]


@pytest.mark.parametrize("hashes", [" --hash=sha256:00", " \\\n    --hash=sha256:00"])
def test_init_reads_a_pin_of_torch_that_has_hashes(hashes, on_torch, vbuild):
    setup = "from torch.utils import cpp_extension\nopen('requirements.txt')\n"
    on_torch.write({"setup.py": setup, "requirements.txt": f"torch==2.8.0{hashes}\n"})
    assert init(on_torch, vbuild)[0]["cuda"]["12.9"]["torch"] == "2.8.0"


def test_init_refuses_where_the_project_allows_no_torch(on_torch, vbuild):
    on_torch.pyproject(["torch>2.9"], "setuptools.build_meta", "dependencies = ['torch<2.8']")
    (on_torch / "versions.json").unlink()
    assert "no known release satisfies" in vbuild("init", code=2).err
    assert "and 2.9.1 wins" in init(on_torch, vbuild, "--torch=2.9.1")[1]


def test_sources_on_torchs_stable_abi_are_not_pinned(on_torch, vbuild):
    on_torch.write({"csrc/k.cu": "#include <torch/csrc/stable/library.h>"})
    assert "pin_torch" not in init(on_torch, vbuild)[0]["wheel"]
    on_torch.write({"csrc/other.cpp": "#include <ATen/ATen.h>"})
    assert init(on_torch, vbuild)[0]["wheel"]["pin_torch"]


def test_the_gpus_and_the_hosts_cpu(project, vbuild, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    manifest, _ = init(project, vbuild, "--gpu-archs=80", "--gpu-archs=80;9.0a")
    assert manifest["cpu_archs"] == ["aarch64"]
    assert manifest["cuda"]["13.0"]["gpu_archs"] == ["8.0", "9.0a"]
    assert "aarch64" in manifest["cuda"]["13.0"]["builder_image"]
    (project / "versions.json").unlink()
    for flags in (["--gpu-archs=ampere"], ["--gpu-archs=8.0", "--cpu"], ["--gpu-archs="]):
        assert "--gpu-archs" in vbuild("init", *flags, code=2).err
    assert (
        "--gpu-archs: nvcc 13.0 cannot compile for 7.0"
        in vbuild("init", "--gpu-archs=7.0", code=2).err
    )


def test_cython_and_undeclared_build_requirements(project, vbuild):
    project.write({"mod/fast.pyx": "", "setup.py": "import numpy, versioneer", "versioneer.py": ""})
    manifest, said = init(project, vbuild)
    assert manifest["build_requires"] == ["cython", "numpy"] and "Cython" in said
    project.pyproject(["Cython>=3", "numpy"], "setuptools.build_meta")
    assert "build_requires" not in init(project, vbuild)[0]


@pytest.mark.parametrize(
    ("habit", "settings"),
    [
        ("asks-torch", {"assume_gpu": True}),
        ("asks-the-driver", {"assume_gpu": True}),
        (
            "downloads-a-release",
            {"env": {"MOD_CUDA_ARCHS": "{gpu_archs_numbers}"}, "gpu_archs": ["8.0", "9.0"]},
        ),
        ("splits-on-semicolons", {"gpu_archs": ["8.0", "9.0"]}),
        (
            "fixed-gpus",
            {"env": {"MOD_WITH_CUDA": "1"}, "gpu_archs": ["8.6"], "force_gpu_archs": True},
        ),
        ("cmake-option", {"config_settings": {"cmake.define.MOD_CUDA": "ON"}}),
    ],
)
def test_each_habit_gets_its_setting(habit, settings, tmp_path, monkeypatch, vbuild):
    monkeypatch.chdir((project := habits.make(habit, tmp_path / "p")).root)
    manifest, said = init(project, vbuild, "--cuda=13.0", "--cpu")
    assert settings.items() <= manifest["cuda"]["13.0"].items() and "\ncheck " not in said
    assert not {"env", "config_settings", "assume_gpu"} & manifest["cpu"].keys()


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ('go = os.getenv("X_FORCE_BUILD", "FALSE") == "TRUE"', "TRUE"),
        ('go = os.environ.get("X_FORCE_BUILD", "").lower() in ("yes", "true")', "true"),
        ('go = bool(int(os.getenv("X_FORCE_BUILD", "0")))', "1"),
        ('go = os.getenv("X_FORCE_BUILD", "0") != "0"', "1"),
        ('go = "X_FORCE_BUILD" in os.environ', "1"),
        ('said = os.getenv("X_FORCE_BUILD")\nif said == "ON": pass', "ON"),
        ('go = os.getenv("X_FORCE_BUILD", "0")\ngo = strtobool(go)', "1"),
        ('go = my_flag("X_FORCE_BUILD")', None),
    ],
)
def test_a_switch_gets_the_value_that_it_is_compared_with(code, value, project, vbuild):
    manifest, said = init(project.write({"setup.py": f"import os\n{code}\n"}), vbuild)
    assert manifest.get("env", {}).get("X_FORCE_BUILD") == value
    assert [line.split()[:2] for line in said.splitlines() if "X_FORCE" in line] == [
        ["found" if value else "check", "setup.py:2:"]
    ]


def test_what_is_unsure_in_cmake_files_is_listed_and_not_written(tmp_path, monkeypatch, vbuild):
    monkeypatch.chdir((project := habits.make("cmake-option", tmp_path / "p")).root)
    more = '# option(OLD_CUDA "" OFF)\nset(BACKEND "cpu" CACHE STRING "cpu, cuda or hip")\noption('
    manifest, said = init(project.replace("CMakeLists.txt", "option(", more), vbuild)
    assert "config_settings" not in manifest["cuda"]["13.0"] and "OLD_CUDA" not in said
    assert 'CMakeLists.txt:7: if BACKEND turns CUDA on, add "cmake.define.BACKEND": "cuda"' in said
    assert "CMakeLists.txt:8: if MOD_CUDA turns CUDA on" in said


def test_a_setup_py_that_cannot_be_parsed_is_named(project, vbuild):
    assert (
        "setup.py: this Python cannot parse it" in init(project.write({"setup.py": "("}), vbuild)[1]
    )


@pytest.mark.parametrize("name", ["FORCE_CPU_BUILD", "DEBUG_CUDA", "X_USE_OLD_CUDA", "X_SKIP_CUDA"])
def test_a_variable_with_another_purpose_is_left_alone(name, project, vbuild):
    project.write({"setup.py": f'import os\nif os.getenv("{name}") == "1": pass\n'})
    assert name not in json.dumps(init(project, vbuild, "--cuda=13.0")[0])


def test_what_only_looks_like_a_habit_is_not_listed(tmp_path, monkeypatch, vbuild):
    monkeypatch.chdir((project := habits.make("fixed-gpus", tmp_path / "p")).root)
    more = 'os.environ["TORCH_CUDA_ARCH_LIST"] = ""\nmacros = [("WITH_CUDA", None)]\nobjects = []'
    project.replace("setup.py", "objects = []", more)
    manifest, said = init(project.write({"CMakeLists.txt": "option(WITH_CUDA x OFF)"}), vbuild)
    assert manifest["cuda"]["13.0"]["gpu_archs"] == ["8.6"] and "\ncheck " not in said


def test_a_gpu_that_the_project_does_not_list_gets_a_warning(tmp_path, monkeypatch, vbuild):
    monkeypatch.chdir((project := habits.make("downloads-a-release", tmp_path / "p")).root)
    assert "own list lacks 8.6," in init(project, vbuild, "--gpu-archs=8.6 9.0a")[1]


def test_a_fixed_list_of_gpus_never_switches_the_check_off(tmp_path, monkeypatch, vbuild):
    monkeypatch.chdir((project := habits.make("fixed-gpus", tmp_path / "p")).root)
    manifest, said = init(project, vbuild, "--gpu-archs=8.6 9.0")
    assert manifest["cuda"]["13.0"]["gpu_archs"] == ["8.6", "9.0"] and "own list lacks 9.0" in said
    assert "device_code" not in json.dumps(manifest)


def test_a_name_in_a_dict_of_arguments(project, vbuild):
    (project / "pyproject.toml").unlink()
    project.write({"setup.py": "metadata = dict(name='Mod')\nsetup(**metadata)"})
    manifest, _ = init(project, vbuild)
    assert "name" not in manifest and manifest["test"]["import"] == ["mod", "*"]


def test_init_says_that_it_does_not_read_cibuildwheels_settings(project, vbuild):
    (project / "versions.json").unlink()
    project.pyproject(["setuptools"], "setuptools.build_meta", "[tool.cibuildwheel]\nskip = 'pp*'")
    done = vbuild("init")
    assert "[tool.cibuildwheel] is not read" in done.out + done.err


DEFINE = "cmake.define."


@pytest.mark.parametrize(
    ("lines", "settings"),
    [
        ("", {}),
        ("set(CMAKE_CUDA_ARCHITECTURES 89)", {"force_gpu_archs": True}),
        ('set(FLAGS "-gencode arch=compute_${GPU},code=sm_${GPU}")', {"force_gpu_archs": True}),
        (
            "set_target_properties(a PROPERTIES CUDA_ARCHITECTURES native)",
            {"force_gpu_archs": True},
        ),
        ('add_compile_options("-gencode=arch=compute_70,code=sm_70")', {"force_gpu_archs": True}),
        ("# For example, -arch=sm_70", {}),
        (
            "if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)\n"
            "set(CMAKE_CUDA_ARCHITECTURES native)\nendif()",
            {"config_settings": {f"{DEFINE}CMAKE_CUDA_ARCHITECTURES": "{gpu_archs_cmake}"}},
        ),
        (
            'set(MY_CUDA_ARCHS "80-real" CACHE STRING "")\n'
            "set(CMAKE_CUDA_ARCHITECTURES ${MY_CUDA_ARCHS})",
            {"config_settings": {f"{DEFINE}MY_CUDA_ARCHS": "{gpu_archs_cmake}"}},
        ),
    ],
)
def test_cmakes_gpus_get_their_switch_or_are_forced(lines, settings, tmp_path, monkeypatch, vbuild):
    monkeypatch.chdir((project := projects.cuda(tmp_path)).root)
    project.replace("CMakeLists.txt", "project(", f"{lines}\nproject(")
    manifest, said = init(project, vbuild, "--gpu-archs=8.0")
    written = manifest["cuda"]["13.0"].items()
    assert {k: v for k, v in written if "image" not in k} == {"gpu_archs": ["8.0"], **settings}
    assert "\ncheck " not in said


def test_a_variable_without_a_default_is_a_switch_if_its_form_shows(project, vbuild):
    script = "import os\nsaid = os.environ.get('CUDA_ARCHITECTURES')\n"
    script += "flags = [f'-gencode=arch=compute_{a},code=sm_{a}' for a in said.split(';')]\n"
    manifest, _ = init(project.write({"setup.py": script, "csrc/a.cu": ""}), vbuild)
    assert manifest["cuda"]["13.0"]["env"] == {"CUDA_ARCHITECTURES": "{gpu_archs_numbers}"}
    assert "force_gpu_archs" not in manifest["cuda"]["13.0"]
    manifest, _ = init(project.replace("setup.py", "said.split(';')", "parse(said)"), vbuild)
    assert manifest["cuda"]["13.0"]["force_gpu_archs"] and "env" not in manifest["cuda"]["13.0"]


@pytest.mark.parametrize("flag", ["--cpu", "--ignore-dockerfile"])
def test_vbuilds_own_dockerfiles_can_stand_beside_a_file_of_bake_variables(flag, project, vbuild):
    values = {"CUDA_VERSION": "13.0.1", "PYTHON_VERSION": "3.12"}
    variables = {"variable": {name: {"default": value} for name, value in values.items()}}
    project.write({"docker/versions.json": json.dumps(variables), "docker/Dockerfile": "FROM a\n"})
    manifest, said = init(project, vbuild)
    assert manifest["dockerfile"] and "--ignore-dockerfile" in said
    assert "dockerfile" not in init(project, vbuild, flag)[0]
    vbuild("render")
    assert (project / "docker/vbuild/Dockerfile").exists()


@pytest.mark.parametrize(
    ("body", "is_switch"),
    [
        ("if os.environ.get('X_LEGACY') != '1':\n  return []\n return ['a.cu']", True),
        ("if os.getenv('X_LEGACY'):\n  return ['a.cu']", True),
        ("if os.getenv('X_LEGACY') == '1':\n  return []\n return ['a.cu']", False),
        ("if os.getenv('X_LEGACY'):\n  return ['a.cu']\n return ['b.cu']", False),
    ],
)
def test_a_variable_that_guards_every_kernel_turns_cuda_on(body, is_switch, project, vbuild):
    project.write({"setup.py": f"import os\ndef sources():\n {body}\n", "a.cu": ""})
    variant = init(project, vbuild)[0]["cuda"]["13.0"]
    assert variant.get("env") == ({"X_LEGACY": "1"} if is_switch else None)


def test_a_fixed_cpp17_gets_a_torch_that_takes_it(on_torch, vbuild):
    on_torch.write({"setup.py": "import torch\nflags = ['-std=c++17']\n"})
    assert init(on_torch, vbuild)[0]["cuda"]["13.0"]["torch"] == "2.13.0"
    assert "setup.py:2: torch 2.14.1 needs C++20" in init(on_torch, vbuild, "--torch=2.14.1")[1]


def test_a_project_that_needs_mpi4py_gets_an_mpi(project, vbuild):
    assert "setup" not in init(project, vbuild)[0]
    (project / "pyproject.toml").write_text(
        '[project]\nname = "demo"\nversion = "1"\ndependencies = ["MPI4py==4.0.3"]\n'
    )
    assert init(project, vbuild)[0]["setup"] == "uv pip install mpich"


@pytest.mark.parametrize("dependency", ["torch", "numpy"])
def test_torch_is_for_the_build_if_cmake_requires_it_and_the_package_does(
    dependency, tmp_path, monkeypatch, vbuild
):
    monkeypatch.chdir((project := projects.cmake(tmp_path / "p")).root)
    project.replace(
        "pyproject.toml", "[project]\n", f"[project]\ndependencies = ['{dependency}']\n"
    )
    project.write({"cmake/torch.cmake": "find_package(Torch REQUIRED)"})
    manifest, _ = init(project, vbuild)
    assert ("torch" in manifest["cpu"]) == (dependency == "torch")
