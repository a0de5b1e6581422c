import os

import pytest

from btrkernels.models.io.output import distinct_stems, written


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    with pytest.raises(FileExistsError, match="--overwrite"), written(tmp_path / "a") as file:
        file.write(b"ours")
        (tmp_path / "a").write_bytes(b"theirs")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"theirs"}


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), written(tmp_path / "a", overwrite=True) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"old"}


def test_repeated_stems_get_numbers_that_no_input_has(tmp_path):
    paths = [tmp_path / name for name in ("H/a.png", "L/A.tif", "a-2.png", "a.jpg")]
    assert distinct_stems(paths) == ["a", "A-3", "a-2", "a-4"]


def test_a_link_and_a_pipe_are_written_through_and_not_replaced(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    (tmp_path / "link").symlink_to("file")
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("link", "pipe"):
        with written(tmp_path / name, overwrite=True) as file:
            file.write(b"new")
    assert (tmp_path / "file").read_bytes() == os.read(reader, 9) == b"new"
    os.close(reader)
