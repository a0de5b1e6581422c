"""Two CPU ranks under `accelerate launch` train as one process does on the whole batch."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from btrkernels.models import evaluate, load_checkpoint
from btrkernels.models.networks.checkpoint import LAST

from .ranks_job import LOSSES, fit
from .toys import assert_same_weights, toy_data, toy_network

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("ranks")
    (root / "tests").symlink_to(REPOSITORY / "tests")  # importable there, without the unbuilt sources
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    launch = f"--multi_gpu --num_processes 2 --main_process_port {port} -m tests.training.ranks_job"
    subprocess.run(
        [sys.executable, "-m", "accelerate.commands.launch", *launch.split(), root],
        cwd=root,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "HF_HOME": str(root)},
        check=True,
        timeout=600,
    )
    return root


@pytest.fixture
def reports(root):
    return [json.loads((root / f"report{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("loss", LOSSES)
def test_the_loss_is_pooled_over_ranks(root, tmp_path, loss):
    fit(tmp_path, loss)
    got, want = load_checkpoint(root / "rank0" / loss / LAST), load_checkpoint(tmp_path / LAST)
    assert_same_weights(got, want, rtol=1e-4, atol=1e-5)


def test_ranks_resume_without_a_shared_disk(root):
    assert not (root / "rank1").exists()
    assert_same_weights(*(load_checkpoint(root / "rank0" / name / LAST) for name in ("resumed", "mtl")))


def test_each_image_is_scored_once(root, reports):
    want = evaluate(root / "rank0" / "mtl", toy_data(), network=toy_network()).confusion.tolist()
    assert [report["confusion"] for report in reports] == [want, want]


def test_validation_scores_the_batch_statistics_that_are_saved(root, reports):
    data = toy_data(test=toy_data().validation)
    scores = evaluate(root / "rank0" / "batch-norm", data, network=toy_network(stateful=True))
    assert [report["batch_norm"]["iou"] for report in reports] == [scores.mean("iou")] * 2
    assert 0 < scores.mean("iou") < 1


def test_every_rank_stops_on_a_refusal(reports):
    for report in reports:
        assert "differs in training.steps" in report["other_recipe"]
        assert "3 does not divide among 2 ranks" in report["odd_batch"]
