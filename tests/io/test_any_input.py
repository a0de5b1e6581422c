"""The parsing that is ours gives a result or a one-line error, whatever it is given."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from btrkernels.models import Detections, read_record
from btrkernels.models.io.classes import ClassMap
from btrkernels.models.io.records.axes import Axes
from btrkernels.models.training.recipe import load_recipe, parse_setting

from .test_records import TABLES

PIECES = [
    *',;\t "\n#.:=[]-0é\0',
    "",
    "nan",
    "inf",
    "1e308",
    "1,000",
    "12:00",
    "time",
    "bearing",
    "ignore",
    "red",
]
scraps = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
LIST = "time,bearing,level\n" + "".join(f"{row / 2},{40 + row},{row % 7}\n" for row in range(20))


@contextlib.contextmanager
def result_or_one_line():
    try:
        yield
    except ValueError as error:
        assert "\n" not in str(error)


@pytest.mark.filterwarnings("error")
@settings(max_examples=150)
@given(st.sampled_from([LIST, *TABLES.values()]), st.integers(0, 400), st.integers(0, 30), scraps)
def test_a_damaged_table(tmp_path, text, start, length, scrap):
    (tmp_path / "a.csv").write_bytes((text[:start] + scrap + text[start + length :]).encode())
    with result_or_one_line():
        record = read_record(tmp_path / "a.csv")
        axes = Axes.of(record.record() if isinstance(record, Detections) else record)
        assert (np.diff(axes.times) > 0).all() and np.isfinite(axes.bearings).all()


@settings(max_examples=200)
@given(scraps, scraps)
def test_classes_that_parse_read_back_as_they_print(name, values):
    with result_or_one_line():
        classes = ClassMap.parse(f"a=0 b{name}=1{values}")
        assert ClassMap.parse(str(classes)) == classes


@given(st.sampled_from(["loss", "loss.name", "training.steps", "data.path", "format", "."]), scraps)
def test_any_setting(key, value):
    with result_or_one_line():
        assert load_recipe("seabed", dict([parse_setting(f"{key}={value}")])).format == 1
