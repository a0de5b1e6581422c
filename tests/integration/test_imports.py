import subprocess
import sys

SCRIPT = """
import sys, torch
before = set(sys.modules)
import btrkernels
x = torch.randn(1, 2, 3, 3)
btrkernels.TverskyLoss()(btrkernels.SC(2, 3)(x), x[:, 0] > 0).backward()
print(*set(sys.modules) - before)
"""


def test_importing_and_training_load_only_torch_and_the_extension():
    output = subprocess.run([sys.executable, "-c", SCRIPT], check=True, capture_output=True, text=True)
    loaded = set(output.stdout.split())
    assert "btrkernels._cpu" in loaded
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names <= {"btrkernels", "torch"}
    assert not loaded & {"btrkernels.models", "btrkernels.backends.triton", "torch._dynamo", "torch.onnx"}
