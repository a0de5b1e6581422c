"""Every test of tests/ops that takes a back end, run on the emulated kernels."""

import inspect

import pytest
import torch

import btrkernels
from tests.conftest import Target
from tests.cuda_backend import emulator
from tests.ops import (
    test_exactness,
    test_extending,
    test_loss,
    test_loss_cross_entropy,
    test_loss_inputs,
    test_loss_upsampling,
    test_sweep,
)
from tests.ops.test_extending import with_plus  # noqa: F401  (a fixture)


@pytest.fixture
def backend():
    with (
        emulator.installed(emulator.backend()),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        btrkernels.use_backend("cuda"),
    ):
        yield Target("cuda", "cpu")


def _tests_of(module):
    return {
        name: staticmethod(test)
        for name, test in vars(module).items()
        if name.startswith("test_") and "backend" in inspect.signature(test).parameters
    }


TestSweep = type("TestSweep", (), _tests_of(test_sweep))
TestExactness = type("TestExactness", (), _tests_of(test_exactness))
TestExtending = type("TestExtending", (), _tests_of(test_extending))
TestLoss = type("TestLoss", (), _tests_of(test_loss))
TestLossCrossEntropy = type("TestLossCrossEntropy", (), _tests_of(test_loss_cross_entropy))
TestLossInputs = type("TestLossInputs", (), _tests_of(test_loss_inputs))
TestLossUpsampling = type("TestLossUpsampling", (), _tests_of(test_loss_upsampling))
