"""What the layers keep for backward."""

import pytest
import torch

import btrkernels


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("layer", "sweeps"), [(btrkernels.SC, 4), (btrkernels.ESC, 8), (btrkernels.MSC, 4)])
def test_a_layer_keeps_only_each_output_and_one_bit(layer, sweeps, memory_format):
    layer, x = layer(32), torch.randn(2, 32, 9, 11).to(memory_format=memory_format).requires_grad_()
    kept = {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        layer(x)
    total = sum(tensor.untyped_storage().nbytes() for tensor in kept.values())
    assert total - sum(weight.nbytes for weight in layer.parameters()) == sweeps * (x.nbytes + x.numel() // 8)
