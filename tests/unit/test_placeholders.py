"""Names that a manifest's values may hold: placeholders, and the names of checks."""

from tests.support.targets import first_target
from vbuild.core.manifest import placeholders


def test_placeholders_work_in_values_and_never_in_shell_text(project):
    project.write({"cu129.txt": "cupy\n"}).configure(
        cuda={
            "12.9": {"gpu_archs": "8.0 9.0a 9.0+PTX", "runtime_image": "cuda:{cuda_version}-base"}
        },
        env={"ARCHS": "{gpu_archs_numbers}"},
        builder_image="ours/{arch}:{cuda_tag}",
        digests={"ours/x86_64:cu129": f"sha256:{'0' * 64}"},
        index_url="https://example.com/{cuda_tag}",
        extra_index_urls=["https://example.com/{python_tag}"],
        system_packages=["nvtx-{cuda}"],
        build_requires=["-r {cuda_tag}.txt"],
        test={"requires": ["helper-{cuda_tag}"], "command": "echo {cuda}"},
        before_build="echo {cuda}",
        setup={"run": "echo {cuda}"},
    )
    target, arguments, settings = first_target(project)
    assert settings.compile.env == {"ARCHS": "80;90a;90"}
    assert arguments["BUILD_BASE_IMAGE"] == f"ours/x86_64:cu129@sha256:{'0' * 64}"
    assert arguments["FINAL_BASE_IMAGE"] == "cuda:12.9.1-base"
    assert arguments["VBUILD_INDEX_URL"] == "https://example.com/cu129"
    assert arguments["VBUILD_EXTRA_INDEX_URL"] == "https://example.com/cp312"
    install = settings.install
    assert (install.system_packages, install.test_requires) == (["nvtx-12.9"], ["helper-cu129"])
    assert install.build_requires[-1] == "cupy"
    assert {settings.check.command, settings.compile.before_build, install.setup} == {"echo {cuda}"}
    assert not [name for name in placeholders.NAMES if "{" in target.expand(f"{{{name}}}")]


def test_a_near_miss_warns_and_an_image_that_cannot_be_is_refused(project, vbuild):
    project.configure(env={"A": "{gpu_arch}", "B": "${gpu_arch} {unrelated}"})
    (warning,) = vbuild("list").err.splitlines()
    assert "{gpu_arch} is not a placeholder" in warning and "Did you mean {gpu_archs}?" in warning
    project.configure(env={"A": "{ gpu-archs }"})
    assert "Did you mean {gpu_archs}?" in vbuild("list").err
    project.configure(env={}, runtime_image="cuda:{cuda_verson}")
    assert 'Did you mean "cuda_version"' in vbuild("list", code=2).err
    project.configure(runtime_image="cuda:{cuda_version}-base")
    assert '"cuda:-base", for cpu-cp312-x86_64, is not' in vbuild("list", code=2).err


def test_a_waiver_must_name_a_check(project, vbuild):
    project.configure(wheel={"allow": ["execstack"]})
    assert 'Did you mean "exec-stack"' in vbuild("list", code=2).err


def test_the_value_of_each_placeholder(project):
    project.configure(cuda={"12.8": {"torch": ["2.9.1", "2.10.0"], "gpu_archs": "8.0 9.0+PTX"}})
    project.configure(config_settings={"a": "{torch}"}, build_args={"B": "{python}"})
    target, _, settings = first_target(project)
    assert {name: target.expand(f"{{{name}}}") for name in placeholders.NAMES} == {
        "variant": "cu128-torch2.9",
        "cuda": "12.8",
        "cuda_version": "12.8.1",
        "cuda_tag": "cu128",
        "torch": "2.9.1",
        "python": "3.12",
        "python_tag": "cp312",
        "arch": "x86_64",
        "gpu_archs": "8.0 9.0+PTX",
        "gpu_archs_cmake": "80-real;90",
        "gpu_archs_numbers": "80;90",
        "gpu_archs_nvcc": "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 "
        "-gencode=arch=compute_90,code=compute_90",
    }
    assert (settings.compile.config_settings, settings.compile.build_args) == (
        {"a": ["2.9.1"]},
        {"B": "3.12"},
    )
