"""Two DDP ranks with a pooled loss, against one process on the whole batch."""

import copy
import os
import sys
from datetime import timedelta

import torch
from torch import distributed as dist
from torch.nn.parallel import DistributedDataParallel

import btrkernels
from tests.integration.helpers import Segmenter, batch, step
from tests.ops.parity import assert_close

# name -> (loss options, the first image of rank 1)
CASES = {
    "one image each": ({}, 1),
    "class weights": ({"class_weight": [1, 2, 3], "include_background": False}, 1),
    "per image": ({"per_image": True}, 1),
    "uneven": ({}, 2),
    "uneven, per image": ({"per_image": True}, 2),
    "one rank all ignored": ({"ignore_index": 255}, 1),
    "one rank all ignored, per image": ({"ignore_index": 255, "per_image": True}, 1),
    "cross-entropy": ({"cross_entropy": 1, "class_weight": [1, 2, 3]}, 2),
    "cross-entropy, per image": ({"cross_entropy": 1, "focal": 2, "per_image": True}, 2),
    "cross-entropy, one rank all ignored": ({"cross_entropy": 1, "ignore_index": 255}, 1),
    "reference, cross-entropy": ({"cross_entropy": 1, "class_weight": [1, 2, 3], "per_image": True}, 2),
    "reference": ({}, 1),
    "reference, per image": ({"per_image": True}, 2),
    "compiled": ({}, 1),
    "max_gain": ({}, 1),
}


def prepare(case, group=None):
    options, split = CASES[case]
    torch.manual_seed(0)
    model, (images, labels) = Segmenter(process_group=group, **options), batch(split + 1)
    if case == "max_gain":
        model.context = btrkernels.MSC(4, 3, max_gain=0.3)
    if "ignore_index" in options:
        labels[split:] = 255
    return model, images, labels


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    store = (folder / "store").as_uri()
    dist.init_process_group("gloo", store, timedelta(minutes=3), world_size=2, rank=rank)
    results = {}
    for case, (_, split) in CASES.items():
        model, *inputs = prepare(case, dist.group.WORLD)
        model = copy.deepcopy(model)  # as a weight average does, with the group inside
        if case == "compiled":
            model.compile(fullgraph=True, backend="aot_eager")
        with btrkernels.use_backend("reference" if case.startswith("reference") else "auto"):
            results[case] = step(
                DistributedDataParallel(model), *(t.tensor_split([split])[rank] for t in inputs)
            )
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_every_rank_has_the_loss_and_gradients_of_one_process(tmp_path, subtests):
    torch.multiprocessing.spawn(run_rank, (tmp_path,), nprocs=2)
    ranks = [torch.load(tmp_path / f"{rank}.pt") for rank in range(2)]
    for case in CASES:
        with subtests.test(case):
            for results in ranks:
                assert_close(results[case], step(*prepare(case)))
