"""What the launcher's own configurations compile to, on cards that need not be here."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

MAX_SPILLED_BYTES = 64  # some Triton versions spill a few words; a tile that is too large spills hundreds
SWEEPS = {
    "one-image": {"shape": (1, 128, 36, 100), "dtype": "float16"},
    "batch": {"shape": (8, 128, 36, 100), "dtype": "bfloat16", "direction": "left", "bias": True},
    "wide-x": {"shape": (4, 2048, 44, 75), "dtype": "float16", "kernel": "x", "taps": 17, "wrap": True},
    "wide-tf32": {"shape": (4, 2048, 44, 75), "dtype": "float32", "tf32": True},
    "tf32": {"shape": (8, 128, 36, 100), "dtype": "float32", "tf32": True},
    "float32": {"shape": (8, 128, 36, 100), "dtype": "float32"},
    "narrow": {"shape": (1, 24, 175, 300), "dtype": "float16", "wrap": True},
    "odd": {"shape": (64, 131, 36, 100), "dtype": "float16"},
    "ones": {"shape": (1, 1, 2, 1), "dtype": "float16", "taps": 1},
}
LOSSES = {
    "record": {"shape": (8, 1, 840_000), "dtype": "float16", "labels": "bool", "activation": "sigmoid"},
    "classes": {"shape": (8, 3, 2**18), "dtype": "float32", "labels": "int64", "class_map": True},
    "many": {"shape": (2, 150, 999), "dtype": "bfloat16", "labels": "float64", "ignore_index": -100},
    "float-map": {"shape": (2, 2, 1), "dtype": "float32", "labels": "float16", "class_map": True},
    "huge": {"shape": (2, 2, 2**31), "dtype": "float16", "labels": "uint8", "ignore_index": 255},
    "single": {"shape": (1, 1, 1), "dtype": "float32", "labels": "float32", "activation": "none"},
    "upsampled": {
        "shape": (4, 19, 128, 256),
        "dtype": "float16",
        "labels": "int64",
        "class_map": True,
        "label_sides": (512, 1024),
        "cross_entropy": 1.0,
        "ignore_index": 255,
    },
    "focal": {
        "shape": (2, 1, 1, 30),
        "dtype": "bfloat16",
        "labels": "float32",
        "activation": "sigmoid",
        "label_sides": (1, 99),
        "cross_entropy": 1.0,
        "focal": 2.0,
        "soft_labels": True,
    },
}
# The rest compile for sm_80 and sm_90. sm_86 has the least shared memory.
CAPABILITIES = {"wide-x": (80, 86, 90), "wide-tf32": (80, 86, 90)}
CAPABILITIES |= dict.fromkeys(["float32", "ones", "many", "float-map", "upsampled"], (80,))
CAPABILITIES |= dict.fromkeys(["tf32", "narrow", "odd", "huge", "single", "focal"], (90,))
CASES = {
    f"{name}-sm_{capability}": {"op": op, "capability": capability, **case}
    for op, cases in (("sweep", SWEEPS), ("loss", LOSSES), ("trial", {"trial": {}}))
    for name, case in cases.items()
    for capability in CAPABILITIES.get(name, (80, 90))
}
SWEEP_CASES = [name for name, case in CASES.items() if case["op"] == "sweep"]


@pytest.fixture(scope="module")
def compiled():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.triton_backend.compiler"],
        input=json.dumps(CASES),
        env=environment,
        cwd=Path(__file__).parents[2],
        text=True,
    )
    return json.loads(output)


def kernels(compiled, name, *wanted):
    found = [kernel for kernel in compiled[name]["kernels"] if kernel["name"] in wanted]
    assert {kernel["name"] for kernel in found} == set(wanted)
    return found


@pytest.mark.parametrize("name", CASES)
def test_kernels_fit_the_card(compiled, name):
    for kernel in compiled[name]["kernels"]:
        assert kernel["shared"] <= compiled[name]["shared_limit"], kernel["plan"]
        assert kernel["spilled"] <= MAX_SPILLED_BYTES, kernel["plan"]
        assert all(0 < size <= most for size, most in zip(kernel["grid"], (2**31 - 1, 65_535), strict=False))


@pytest.mark.parametrize("name", SWEEP_CASES)
def test_products_run_on_tensor_cores_unless_tf32_is_off(compiled, name):
    case = CASES[name]
    operand = {"float16": "f16", "bfloat16": "bf16", "float32": "tf32" if case.get("tf32") else None}[
        case["dtype"]
    ]
    for kernel in kernels(compiled, name, "recurrence", "weight_gradient"):
        found = set(re.findall(r"(mma\.sync|wgmma\.mma_async)\S*?\.f32\.(\w+)", kernel["ptx"]))
        warp_group = case["capability"] == 90 and kernel["plan"]["BLOCK_M"] >= 64
        assert found == ({("wgmma.mma_async" if warp_group else "mma.sync", operand)} if operand else set())


@pytest.mark.parametrize("name", [name for name in SWEEP_CASES if CASES[name]["shape"][1] % 64 == 0])
def test_operands_load_sixteen_bytes_at_a_time_ahead_of_use(compiled, name):
    for kernel in kernels(compiled, name, "recurrence", "weight_gradient"):
        sizes = re.findall(r"cp\.async\.c[ag]\.shared\.global \[.*?\], \[.*?\], (\w+)", kernel["ptx"])
        assert set(sizes) <= {"0x10"}, kernel["name"]
        assert sizes or kernel["name"] == "weight_gradient"  # Triton 3.2 does not pipeline that in TF32


@pytest.mark.parametrize("name", SWEEP_CASES)
def test_the_compiler_keeps_the_order_of_the_hand_off(compiled, name):
    """Triton 3.2 moved loads above the wait when a `for` loop held it."""
    letters = {
        "atomic_rmw add, relaxed": "T",
        "atomic_rmw add, acquire": "A",
        "atomic_rmw add, release": "R",
        r"(?:gpu|ttg)\.barrier": "|",
        r"tt\.load|async_copy_global_to_local": "l",
        r"tt\.store": "s",
    }
    for kernel in kernels(compiled, name, "recurrence"):
        found = re.finditer("|".join(f"({pattern})" for pattern in letters), kernel["ttgir"])
        order = "".join(list(letters.values())[match.lastindex - 1] for match in found)
        # A ticket, the tile's own operands, acquire, the taps, the state's store, release, the other store.
        ending = "s" if kernel["plan"]["PASS"] == "hoisted" else r"s\|Rs"
        assert re.fullmatch(rf"Tl{{1,2}}A\|ll+{ending}T", order)
        assert "ld.global.nc" not in kernel["ptx"]  # that cache is not coherent


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["op"] == "loss"])
def test_losses_use_no_atomics(compiled, name):
    for kernel in kernels(compiled, name, "tversky_sums", "tversky_gradient"):
        assert not re.search(r"\b(atom|red)\.", kernel["ptx"])


def test_cpu_tensors_are_refused_outside_the_interpreter(compiled):
    assert "needs an NVIDIA GPU" in compiled["cpu_reason"]
