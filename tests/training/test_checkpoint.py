import os
import pickle

import pytest
import safetensors.torch
import torch
from torch import nn

from btrkernels.models import load_checkpoint
from btrkernels.models.networks import checkpoint
from btrkernels.models.networks.checkpoint import Checkpoint

from .toys import assert_same_weights, toy_network


def checkpoint_of(network, **config):
    return Checkpoint({"network": None} | config, network.state_dict(), {"0.exp_avg": torch.ones(3)})


def test_tied_and_channels_last_weights_come_back_with_their_config(tmp_path):
    shared = nn.Conv2d(4, 4, 3).to(memory_format=torch.channels_last)
    saved = checkpoint_of(nn.Sequential(shared, nn.BatchNorm2d(4), shared), classes=["fond", "épave"])
    saved.save(tmp_path / "c")
    loaded = load_checkpoint(tmp_path / "c")
    assert loaded.config == saved.config
    assert_same_weights(loaded, saved)
    torch.testing.assert_close(loaded.optimizer, saved.optimizer)


def test_a_failed_write_leaves_the_old_checkpoint(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    checkpoint_of(toy_network(), step=1).save(tmp_path / "c")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        checkpoint_of(toy_network(), step=2).save(tmp_path / "c")
    assert load_checkpoint(tmp_path / "c").config["step"] == 1


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(checkpoint, "FORMAT", 3)
        checkpoint_of(toy_network()).save(tmp_path / "c")
    with pytest.raises(ValueError, match="has format 3, and this release reads up to format 2"):
        load_checkpoint(tmp_path / "c")


def test_a_pickle_is_never_run(tmp_path):
    class Trace:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "plain").write_bytes(pickle.dumps(Trace()))
    torch.save(Trace(), tmp_path / "zipped")
    for name in ("plain", "zipped"):
        with pytest.raises(ValueError, match="not a btrkernels checkpoint"):
            load_checkpoint(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_config_can_name_only_our_networks():
    with pytest.raises(ValueError, match=r"network\.name must be one of"):
        Checkpoint({"network": {"name": "os:getcwd"}}, {}, {}).network()


@pytest.mark.parametrize("kept", [0, 0.01, 0.99])
def test_a_truncated_file_is_named(tmp_path, kept):
    checkpoint_of(toy_network()).save(path := tmp_path / "c")
    os.truncate(path, int(kept * path.stat().st_size))
    with pytest.raises(ValueError, match="is damaged"):
        load_checkpoint(path)


@pytest.mark.parametrize("metadata", [None, {"btrkernels": "[]"}, {"btrkernels": "{"}])
def test_other_safetensors_files_are_refused(tmp_path, metadata):
    safetensors.torch.save_file({"weight": torch.ones(1)}, tmp_path / "c", metadata)
    with pytest.raises(ValueError, match="not a btrkernels checkpoint"):
        load_checkpoint(tmp_path / "c")


def test_weights_of_another_network_get_one_line():
    with pytest.raises(
        ValueError, match=r"^the checkpoint's weights are of another network: .*size mismatch.*$"
    ):
        checkpoint_of(toy_network(1)).load_into(toy_network(3))
