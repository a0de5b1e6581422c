"""The module as nvcc builds it: its machine code, its switches, and its life without a driver."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from bench.gpu_report.build import cmake_command
from btrkernels.backends import cuda, parity
from tests.cuda_backend import emulator

ROOT = Path(__file__).parents[2]
TOOLKIT = ROOT / ".cache" / "cuda12" / "bin"
ARCHITECTURES = (70, 75, 80, 90)
PRODUCTS = ("resident_pass", "gradient_parts")

needs_toolkit = pytest.mark.skipif(
    not (TOOLKIT.exists() or os.environ.get("CI")), reason="needs CUDA 12: run .ci/install-cuda"
)


def configure(build, **variables):
    inherited = {name: value for name, value in os.environ.items() if "CUDA" not in name}
    environment = {**inherited, "CUDACXX": str(TOOLKIT / "nvcc"), **variables}
    result = subprocess.run(
        cmake_command(ROOT, build, build), env=environment, capture_output=True, text=True
    )
    return result.returncode, " ".join((result.stdout + result.stderr).split())


@pytest.fixture(scope="module")
def module():
    build = ROOT / ".cache" / "cuda-build"
    with FileLock(build.with_suffix(".lock")):
        status, output = configure(build, TORCH_CUDA_ARCH_LIST="7.0;7.5 8.0 9.0+PTX")
        assert status == 0, output
        subprocess.run(["cmake", "--build", build, "--target", "_cuda"], check=True)
    return next(build.glob("_cuda.*"))


def dump(module, *options):
    environment = os.environ | {"NVDISASM_PATH": str(TOOLKIT)}
    return subprocess.check_output([TOOLKIT / "cuobjdump", *options, module], env=environment, text=True)


def by_kernel(text):
    _, *parts = re.split(r"Function(?: :)? (_Z\w+)", text)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@needs_toolkit
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_machine_code(module, arch):
    first_with_tensor_cores = {"Float16": 70, "BFloat16": 80, "Tf32": 80, "Float32": 999}
    products = 0
    for name, code in by_kernel(dump(module, "-sass", "-arch", f"sm_{arch}")).items():
        assert not re.search(r"\b(LDL|STL)\b", code), f"{name} spills"
        assert not re.search(r"\b(RED|ATOM)\S*\.F(16|32)", code), f"{name} has float atomics"
        if match := re.search(rf"\d({'|'.join(PRODUCTS)})INS_\d+(\w+?\d\d)E", name):
            products += 1
            assert ("HMMA" in code) == (arch >= first_with_tensor_cores[match[2]]), name
            if match[1] == "resident_pass":  # it hands slices over past L1, with no fence
                assert re.search(r"LDG\S*128\S*STRONG\.GPU", code), name
                assert re.search(r"STG\S*STRONG\.GPU", code) and "MEMBAR" not in code, name
    assert products == 4 * (6 + 1)


@needs_toolkit
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_resources(module, arch):
    """Shared memory is all dynamic, so the plans' tests and a static_assert account for the whole of it."""
    kernels = by_kernel(dump(module, "-res-usage", "-arch", f"sm_{arch}"))
    assert len([name for name in kernels if "3btr4loss" not in name]) == 4 * (6 + 2) + 3 * 2
    for name, text in kernels.items():
        usage = {key: int(value) for key, value in re.findall(r"([A-Z]+):(\d+)", text)}
        assert (usage["STACK"], usage["LOCAL"]) == (0, 0), name
        assert usage["SHARED"] <= (1024 if arch >= 90 else 0), name  # which the system keeps for itself


@needs_toolkit
def test_it_stands_alone(module):
    kernels = emulator.load(module)
    assert kernels.ARCHITECTURES == "sm_70 sm_75 sm_80 sm_90 compute_90"
    assert "sm_90.ptx" in dump(module, "-lptx")
    dynamic = subprocess.check_output(["readelf", "--wide", "--dynamic", "--dyn-syms", module], text=True)
    assert not re.search(r"libtorch|libcuda| cuda[A-Z]", dynamic)


@needs_toolkit
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no driver")
def test_a_driver_that_is_too_old_is_a_reason(module, monkeypatch):
    """The runtime takes a missing driver for an old one."""
    monkeypatch.setattr(cuda.Cuda, "_on", emulator.Emulated._on)
    work = parity.workload("sweep", torch.device("cuda", 0), torch.float16)
    reason = cuda.Cuda(emulator.load(module)).unsupported_reason(work)
    assert "driver version is insufficient" in reason
    assert "built with CUDA 12.9" in reason


@needs_toolkit
def test_the_switches(tmp_path):
    status, output = configure(tmp_path, BTRKERNELS_CUDA="0")
    assert status == 0
    assert "_cuda" not in (tmp_path / "build.ninja").read_text()
    for variables, cause in (
        ({"CUDACXX": shutil.which("false")}, "not a working nvcc"),
        ({"TORCH_CUDA_ARCH_LIST": "6.1"}, "nothing from 7.0 up"),
        ({"TORCH_CUDA_ARCH_LIST": "8.0 77.0"}, "cannot compile for 77.0"),
        ({"TORCH_CUDA_ARCH_LIST": "sm_80"}, "holds 'sm_80'"),
    ):
        status, output = configure(tmp_path, **variables)
        assert status != 0
        assert cause in output
        assert "BTRKERNELS_CUDA=0" in output


@pytest.mark.parametrize(
    ("request_", "want"),
    [
        ("", "70-real 75-real 80-real 90-real 100-real 120-real 120-virtual"),
        ("5.2 6.0 7.0;8.6+PTX", "70-real 86-real 86-virtual"),
        ("Volta;9.0a;9.0", "70-real 70-virtual 90-real"),
    ],
)
def test_the_choice_of_architectures(tmp_path, request_, want):
    script = tmp_path / "choose.cmake"
    script.write_text(
        "cmake_minimum_required(VERSION 3.24)\n"
        f'include("{ROOT}/csrc/cuda/architectures.cmake")\n'
        f'choose_architectures(chosen "{request_}" "50;61;70;72;75;80;86;89;90;100;103;120;121")\n'
        'message("${chosen}")'
    )
    result = subprocess.run(["cmake", "-P", script], capture_output=True, text=True, check=True)
    assert result.stderr.strip().split(";") == want.split()
