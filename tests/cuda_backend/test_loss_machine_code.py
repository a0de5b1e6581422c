"""The packed loss kernels' inner loops, as nvcc compiles them."""

import re

import pytest

from tests.cuda_backend.test_compile import by_kernel, dump, module, needs_toolkit  # noqa: F401

PIXELS_A_TURN = 8
MANGLED_LABELS = {"uint8": "h", "float16": "S2_", "float32": "f"}


def loop_of(code):
    """The instructions from the target of the kernel's one backward branch up to that branch."""
    instructions = {int(address, 16): text for address, text in re.findall(r"/\*(\w{4,5})\*/\s+(.*?);", code)}
    branches = {at: re.search(r"BRA.*0x(\w+)", text) for at, text in instructions.items()}
    ((first, last),) = [(int(to[1], 16), at) for at, to in branches.items() if to and int(to[1], 16) < at]
    return [text for at, text in instructions.items() if first <= at <= last]


@needs_toolkit
@pytest.mark.parametrize("arch", [70, 80, 90])
def test_a_dense_mask_takes_under_50_instructions_a_pixel_in_both_passes(module, arch):  # noqa: F811
    kernels = by_kernel(dump(module, "-sass", "-arch", f"sm_{arch}"))
    for labels in MANGLED_LABELS.values():
        loops = [
            loop_of(code)
            for name, code in kernels.items()
            if re.search(rf"packed_\w+I6__half{labels}Lb0", name)
        ]
        assert len(loops) == 2
        assert sum(map(len, loops)) < 50 * PIXELS_A_TURN
        for loop in loops:
            assert sum("BRA" in text for text in loop) == 1
            accesses = re.findall(r"(?:LDG|STG)\S*", " ".join(loop))
            assert accesses and all(re.search(r"\.(64|128)\b", access) for access in accesses)
