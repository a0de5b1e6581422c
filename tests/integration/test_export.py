"""`torch.export`, `torch.jit.trace` and both ONNX exporters, for the layers and the networks."""

import io
import warnings

import pytest
import torch
from torch import nn
from torch.export import Dim

import btrkernels
from btrkernels import models
from btrkernels.models.tracking.detection import Detector
from btrkernels.ops.library import ignore_tracer_warnings_about_constants
from tests.integration.helpers import Segmenter, amplified, batch, step, with_random_biases
from tests.ops.parity import assert_close

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:Constant folding"
)
exporters = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
ANY_SIZE = ({0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC},)


@pytest.fixture(autouse=True)
def _no_tracer_warning_reaches_the_user():
    warnings.filterwarnings("error", category=torch.jit.TracerWarning, module=r"btrkernels\.(?!models)")
    ignore_tracer_warnings_about_constants()  # as at import, whose filters pytest drops


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


class Onnx:
    """A module exported to standard operators, and run by onnxruntime."""

    def __init__(self, module, inputs, folder, dynamo, any_size=False, opset=None):
        path, self.names = folder / "model.onnx", ["x", "labels"][: len(inputs)]
        sizes = {"dynamic_shapes": ANY_SIZE} if dynamo else {"dynamic_axes": {"x": {0: "n", 2: "h", 3: "w"}}}
        torch.onnx.export(
            module.eval(),
            inputs,
            path,
            input_names=self.names,
            dynamo=dynamo,
            verbose=False,
            opset_version=opset,
            **sizes if any_size else {},
        )
        onnx.checker.check_model(path, full_check=True)
        self.nodes = list(nodes(onnx.load(path).graph))
        assert {node.domain for node in self.nodes} == {""}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def __call__(self, *inputs):
        (output,) = self.session.run(
            None, {name: t.numpy() for name, t in zip(self.names, inputs, strict=True)}
        )
        return torch.from_numpy(output)


def every_option():
    """Each direction, both kernels, and `bias`, `wrap` and `skip_last` on and off."""
    return nn.Sequential(
        btrkernels.Sweep(3, "down", 5, bias=True, wrap=True),
        btrkernels.Sweep(3, "up", 5, kernel="x", skip_last=True),
        btrkernels.Sweep(3, "right", 9, kernel="x", bias=True, wrap=True),
        btrkernels.Sweep(3, "left", 3, bias=True, skip_last=True),
    )


def every_layer():
    return nn.Sequential(
        btrkernels.SC(3, 1, skip_last=True), btrkernels.ESC(3, 3, bias=True), btrkernels.MSC(3, wrap=True)
    )


def check_sizes(exported, module, shapes):
    with torch.no_grad():
        for x in map(torch.randn, shapes):
            assert_close([exported(x)], [module(x)])


@exporters
def test_one_onnx_graph_serves_every_size(dynamo, tmp_path):
    module = with_random_biases(every_option())
    exported = Onnx(module, (torch.randn(2, 3, 6, 7),), tmp_path, dynamo, any_size=True)
    check_sizes(exported, module, [(2, 3, 6, 7), (3, 3, 36, 100), (1, 3, 2, 3), (1, 3, 1, 1)])


@exporters
def test_axes_of_size_one_export(dynamo, tmp_path):
    layer, x = btrkernels.Sweep(1, "up", 3), torch.randn(1, 1, 3, 1)
    assert_close([Onnx(layer, (x,), tmp_path, dynamo)(x)], [layer(x)])


@exporters
def test_an_onnx_graph_does_not_unroll(dynamo, tmp_path):
    layer, x = btrkernels.SC(128, skip_last=True), torch.randn(1, 128, 36, 100)
    exported = Onnx(layer, (x,), tmp_path, dynamo)
    convs = [node for node in exported.nodes if node.op_type == "Conv"]
    assert len(convs) == 4
    reshaped = {node.output[0] for node in exported.nodes if node.op_type in ("Unsqueeze", "Transpose")}
    assert all(conv.input[1] in reshaped for conv in convs)  # which onnxruntime's fast convolution needs
    assert_close([exported(x)], [layer(x)])


@pytest.mark.parametrize("opset", range(11, 21))
def test_every_opset_of_the_torchscript_exporter(opset, tmp_path):
    module = with_random_biases(nn.Sequential(btrkernels.SC(3, 3), every_option()))
    for any_size, shapes in ((False, [(1, 3, 6, 7)]), (True, [(2, 3, 9, 4), (1, 3, 1, 1)])):
        exported = Onnx(module, (torch.randn(1, 3, 6, 7),), tmp_path, False, any_size, opset)
        check_sizes(exported, module, shapes)


@exporters
def test_the_bound_exports_as_a_constant_of_the_latest_weights(dynamo, tmp_path):
    layer, x = btrkernels.Sweep(3, "up", 3, max_gain=0.9).eval(), torch.randn(1, 3, 30, 7)
    layer(x)
    nn.init.normal_(layer.weight)
    exported = Onnx(layer, (x,), tmp_path, dynamo)
    assert sum(node.op_type in ("Conv", "MatMul") for node in exported.nodes) == 1
    assert_close([exported(x)], [layer(x)])


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_keeps_the_bound(strict):
    layer, x = amplified(btrkernels.MSC(3, 3, max_gain=0.9)).eval(), torch.randn(1, 3, 30, 7)
    assert_close([torch.export.export(layer, (x,), strict=strict).module()(x)], [layer(x)])


def test_the_reference_back_end_exports_without_control_flow(tmp_path):
    layer, x = btrkernels.SC(2, 3), torch.randn(1, 2, 3, 4)
    # The warning is right: an unrolled loop serves one size.
    with btrkernels.use_backend("reference"), pytest.warns(torch.jit.TracerWarning):
        exported = Onnx(layer, (x,), tmp_path, dynamo=False)
    assert not {node.op_type for node in exported.nodes} & {"Loop", "Scan", "If"}
    assert_close([exported(x)], [layer(x)])


@exporters
def test_the_loss_exports_to_onnx_and_gives_nan_for_a_bad_label(dynamo, tmp_path):
    loss, x, labels = (
        btrkernels.ModifiedFocalTverskyLoss(ignore_index=3),
        torch.randn(2, 3, 9),
        torch.randint(4, (2, 9)),
    )
    exported = Onnx(loss, (torch.zeros_like(x), torch.zeros_like(labels)), tmp_path, dynamo)
    assert_close([exported(x, labels)], [loss(x, labels)])
    assert exported(x, labels + 4).isnan()


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_saved_fused_and_serves_every_size(strict):
    module, file = with_random_biases(every_layer()), io.BytesIO()
    program = torch.export.export(module, (torch.randn(2, 3, 6, 7),), dynamic_shapes=ANY_SIZE, strict=strict)
    assert sum(node.target == torch.ops.btrkernels.sweep.default for node in program.graph.nodes) == 16
    torch.export.save(program, file)
    file.seek(0)
    check_sizes(torch.export.load(file).module(), module, [(2, 3, 6, 7), (3, 3, 9, 2)])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_torchscript_trace_trains_at_any_size():
    model, file = Segmenter(), io.BytesIO()
    torch.jit.save(torch.jit.trace(model, batch()), file)
    file.seek(0)
    inputs = batch(3, 7, 4)
    assert_close(step(torch.jit.load(file), *inputs), step(model, *inputs))


def test_scripting_says_to_trace_instead():
    for module in (nn.Sequential(btrkernels.SC(2, 3)), btrkernels.TverskyLoss()):
        with pytest.raises(RuntimeError, match=r"use torch\.jit\.trace"):
            torch.jit.script(module)


class OnTheCircle(nn.Module):
    def __init__(self):
        super().__init__()
        self.tracker = Detector().network

    def forward(self, record):
        return self.tracker(torch.cat([record, record / 2, record / 4], 1), wrap=True)


# name -> (how to build it, the example's size)
NETWORKS = {
    "deeplab": (lambda: models.DeepLabV3Plus(backbone="resnet10t", context_channels=8), (70, 121)),
    "unet": (lambda: models.UNet(depth=2, width=4, context="sc"), (32, 48)),
    "shipped tracker": (OnTheCircle, (700, 1200)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_exports_to_a_program_and_to_onnx(name, tmp_path):
    make, size = NETWORKS[name]
    network, x = make().eval(), torch.randn(1, 1, *size)
    for exported in (torch.export.export(network, (x,)).module(), Onnx(network, (x,), tmp_path, dynamo=True)):
        check_sizes(exported, network, [x.shape])


@pytest.mark.parametrize("name", NETWORKS)
def test_a_traced_network_keeps_no_size_of_its_example(name, tmp_path):
    network = NETWORKS[name][0]()
    exported = Onnx(network, (torch.randn(1, 1, 32, 64),), tmp_path, dynamo=False, any_size=True)
    check_sizes(exported, network, [(2, 1, 45, 83), (1, 1, 12, 40)])
