"""`use_backend`: which calls it reaches."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import btrkernels
from btrkernels import backends, use_backend
from tests.integration.helpers import Segmenter, batch, recorded_backends, step
from tests.ops.parity import assert_close


def test_blocks_nest_and_end_even_on_an_error():
    with use_backend("cpu"):
        with pytest.raises(KeyError), use_backend("torch"):
            assert backends.selected() == "torch"
            raise KeyError
        assert backends.selected() == "cpu"
    assert backends.selected() == "auto"


def test_an_unknown_name_is_refused_at_once():
    with pytest.raises(ValueError, match=r"back end must be one of .* got 'gpu'"):
        use_backend("gpu")


def test_a_named_back_end_never_falls_back():
    with use_backend("cpu"), pytest.raises(RuntimeError, match=r"'cpu' back end cannot run .* float64"):
        btrkernels.SC(2, 3).double()(torch.zeros(1, 2, 3, 3).double())
    with use_backend("cuda"), pytest.raises(RuntimeError, match="'cuda' back end cannot run"):
        btrkernels.tversky_loss(torch.zeros(1, 1, 3), torch.zeros(1, 3))


def test_each_thread_has_its_own():
    names = ["cpu", "torch", "reference"]
    together = threading.Barrier(len(names), timeout=60)

    def seen(name):
        before = backends.selected()
        with use_backend(name):
            together.wait()
            inside = backends.selected()
            together.wait()
        return before, inside

    with use_backend("torch"), ThreadPoolExecutor(len(names)) as pool:
        assert list(pool.map(seen, names)) == [("auto", name) for name in names]


def test_backward_follows_its_forward():
    with use_backend("torch"):
        loss = Segmenter()(*batch())
    with use_backend("cpu"), recorded_backends() as used:
        loss.backward()
    assert used == {"torch"}


@pytest.mark.parametrize("on_another_thread", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(("name", "fused"), [("torch", {"torch"}), ("reference", set()), ("auto", {"cpu"})])
def test_recomputation_follows_its_forward(name, fused, reentrant, on_another_thread):
    model, (images, labels) = Segmenter(), batch()
    images.requires_grad_()

    def forward():
        with use_backend(name):
            loss = checkpoint(model, images, labels, use_reentrant=reentrant)
        with use_backend("torch" if name == "auto" else "cpu"):
            return loss * 1

    with recorded_backends() as used, ThreadPoolExecutor(1) as pool:
        loss = forward()
        pool.submit(loss.backward).result() if on_another_thread else loss.backward()
    assert used == fused
    assert_close([loss, *(p.grad for p in model.parameters())], step(model, images, labels))


def test_recomputation_ignores_the_blocks_of_other_threads():
    def train():
        for _ in range(3):
            checkpoint(Segmenter(), *batch(), use_reentrant=False).backward()

    with ThreadPoolExecutor(1) as other, ThreadPoolExecutor(1) as trainer, recorded_backends() as used:
        block = use_backend("torch")
        other.submit(block.__enter__).result()
        trainer.submit(train).result()
        other.submit(block.__exit__, None, None, None).result()
    assert used == {"cpu"}


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_obeys_a_block_inside_it(reentrant):
    layer, x = btrkernels.SC(2, 3), torch.randn(1, 2, 3, 3, requires_grad=True)
    seen = []

    def forward(x):
        with use_backend("cpu"):
            seen.append(backends.selected())
            x = layer(x)
        seen.append(backends.selected())
        return layer(x)

    with use_backend("torch"):
        y = checkpoint(forward, x, use_reentrant=reentrant)
    y.sum().backward()
    assert seen == ["cpu", "torch"] * 2


def test_a_compiled_model_follows_the_block_around_it():
    model, inputs = Segmenter(), batch()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for name, fused in (("auto", "cpu"), ("torch", "torch"), ("auto", "cpu")):
        with use_backend(name), recorded_backends() as used:
            step(model, *inputs, forward=compiled)
        assert used == {fused}


@pytest.mark.skipif(torch.__version__ < "2.7", reason="its compiler cannot trace contextlib")
def test_a_block_inside_compiled_code_breaks_no_graph():
    model, inputs = Segmenter(), batch()

    @torch.compile(fullgraph=True, backend="aot_eager")
    def forward(*inputs):
        with use_backend("torch"):
            return model(*inputs)

    with recorded_backends() as used:
        step(model, *inputs, forward=forward)
    assert used == {"torch"}
    assert backends.selected() == "auto"
