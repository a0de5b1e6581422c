import re
import sys

import h5py
import numpy as np
import pytest
import xarray
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image
from scipy.io import savemat
from scipy.sparse import csc_matrix

from btrkernels.models import read_record
from btrkernels.models.io.records import record as limits
from btrkernels.models.io.records.axis import Axis
from btrkernels.models.io.text import open_text
from tests.io.tiffs import write_tiff
from tests.tracking.scenes import drawn

GREY = (20 * drawn(np.linspace(5, 20, 40), 24) + 80).clip(0, 255).astype(np.uint8)
VALUES = GREY / 8 - 20
BEARINGS = [f"{-180 + 15 * column}" for column in range(24)]
CLOCK = [f"2024-03-01 12:00:{row:02}" for row in range(40)]
LOST = np.where(np.isin(np.arange(40), (0, 7))[:, None], np.nan, VALUES)


def lines(values=VALUES, separator=",", left=None, style="{:g}"):
    rows = [[style.format(value) for value in row] for row in values]
    return "".join(separator.join([str(left[i]), *row] if left else row) + "\n" for i, row in enumerate(rows))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".TIFF"])
@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "I;16"])
def test_pictures_are_read_at_their_own_depth(tmp_path, suffix, mode):
    deep = mode == "I;16"
    values = GREY.astype(np.uint16) * 200 + 7 if deep else GREY
    (Image.fromarray(values) if deep else Image.fromarray(values).convert(mode)).save(tmp_path / f"a{suffix}")
    assert np.array_equal(read_record(tmp_path / f"a{suffix}"), values)


def test_a_float_tiff_keeps_its_lost_pings(tmp_path):
    Image.fromarray(LOST.astype(np.float32)).save(tmp_path / "a.tif")
    assert np.array_equal(read_record(tmp_path / "a.tif"), LOST, equal_nan=True)


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_grey_jpeg(tmp_path, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / "a.jpg", quality=95)
    assert np.abs(read_record(tmp_path / "a.jpg") - GREY.astype(int)).mean() < 2


@pytest.mark.parametrize("name", ["viridis", "jet", "hot", "gray_r"])
def test_a_colour_map_is_inverted_and_transparent_pixels_are_lost(tmp_path, name):
    levels = np.where(np.isnan(LOST), np.nan, GREY)
    Image.fromarray(colormaps[name](levels / 255, bytes=True)).save(tmp_path / "a.png")
    assert read_record(tmp_path / "a.png", colormap=name) == pytest.approx(levels, abs=3.01, nan_ok=True)


def test_a_missing_or_wrong_colour_map_is_named(tmp_path):
    Image.fromarray(colormaps["viridis"](GREY, bytes=True)).save(tmp_path / "a.png")
    for colormap in (None, "jet", "cividis"):
        with pytest.raises(ValueError, match=r"a\.png: .*--colormap \(it looks like viridis\)"):
            read_record(tmp_path / "a.png", colormap=colormap)
    with pytest.raises(ValueError, match="not a Matplotlib colour map"):
        read_record(tmp_path / "a.png", colormap="virids")
    brightness = read_record(tmp_path / "a.png", colormap="brightness")
    assert np.corrcoef(brightness.ravel(), GREY.ravel())[0, 1] > 0.99


@pytest.mark.parametrize(
    "array", [LOST, np.asfortranarray(LOST), LOST.astype(">f4"), LOST[None], LOST[..., None]], ids=range(5)
)
def test_npy(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    assert np.array_equal(read_record(tmp_path / "a.npy"), LOST, equal_nan=True)


def test_mat_finds_its_only_matrix_or_asks(tmp_path):
    path, axes = tmp_path / "a.mat", {"t": np.arange(40), "bearing": np.arange(24), "note": "text"}
    for matrix in (VALUES, csc_matrix(VALUES), np.column_stack([np.arange(40), VALUES])):
        savemat(path, axes | {"btr": matrix}, do_compression=True)
        assert np.array_equal(read_record(path), VALUES)
    savemat(path, {"raw": GREY, "btr": VALUES})
    assert np.array_equal(read_record(path, variable="btr"), VALUES)
    with pytest.raises(ValueError, match="--variable: raw, btr"):
        read_record(path)


TABLES = {
    "comma": lines(),
    "comma and space": lines(separator=", "),
    "tab": lines(separator="\t"),
    "bar": lines(separator="|"),
    "aligned": lines(separator=" ", style="{:12.4f}"),
    "decimal commas": lines(separator=";").replace(".", ","),
    "quoted decimal commas": lines(style='"{:g}"').replace(".", ","),
    "windows": "\ufeff" + lines().replace("\n", "\r\n") + "\r\n",
    "trailing separator": lines().replace("\n", ",\n"),
    "comments and titles": "# beams\nTow 7, port side\n\n" + lines(),
    "padded title": "Tow 7" + "," * 23 + "\n" + lines(),
    "header of words": ",".join(f"beam {bearing}" for bearing in BEARINGS) + "\n" + lines(),
    "header of bearings": ",".join(BEARINGS) + "\n" + lines(),
    "bearings through north": ",".join(str((200 + 15 * i) % 360) for i in range(24)) + "\n" + lines(),
    "uneven bearings": lines([np.degrees(np.arccos(np.linspace(1, -1, 24)))]) + lines(),
    "seconds": lines(left=[0.5 * row for row in range(40)]),
    "latest first": lines(left=range(40, 0, -1)),
    "coarse clock": lines(left=[1.7e9 + row // 4 for row in range(40)]),
    "past midnight": lines(left=[(86_380 + row) % 86_400 for row in range(40)]),
    "timestamps": ",".join(["time", *BEARINGS]) + "\n" + lines(left=CLOCK),
    "timestamps and spaces": lines(separator=" ", left=CLOCK),
    "named corner": ",".join(["time_s", *BEARINGS]) + "\n" + lines(left=range(40)),
    "zero corner": ",".join(["0", *BEARINGS]) + "\n" + lines(left=range(40)),
    "no corner": ",".join(BEARINGS) + "\n" + lines(left=range(40)),
    "index and time": ",".join(["", "t", *BEARINGS]) + "\n" + lines(left=[f"{i},{5 * i}" for i in range(40)]),
    "date in fields": lines(left=[f"2024,3,1,12,0,{row}" for row in range(40)]),
    "footer": lines() + "End of record\n",
    "totals": lines(left=range(40)) + "Mean," + ",".join(["1.5"] * 24) + "\n" + "," * 24 + "\n",
    "long preamble": "key = 1\n" * 300 + lines(),
    "units": ",".join(["time", *BEARINGS]) + "\ns" + ",dB" * 24 + "\n" + lines(left=range(40)),
    "named by pandas": ",".join(["bearing", *BEARINGS]) + "\ntime" + "," * 24 + "\n" + lines(left=CLOCK),
    "position": ",".join([*BEARINGS, "lat", "lon", "note"]) + "\n" + lines().replace("\n", ",21.1,-157,\n"),
    "minus signs": lines().replace("-", "−"),
    "time last": lines(np.column_stack([VALUES, np.arange(40)])),
}


@pytest.mark.parametrize("form", TABLES)
def test_tables_give_the_values_and_nothing_else(tmp_path, form):
    (tmp_path / "a.csv").write_bytes(TABLES[form].encode())
    assert np.array_equal(read_record(tmp_path / "a.csv"), VALUES)


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("word", ["nan", "NaN", "", "NA", "#N/A", "-inf", "-Inf"])
def test_lost_pings_keep_their_rows(tmp_path, word, separator):
    (tmp_path / "a.csv").write_text(lines(LOST, separator).replace("nan", word))
    record = read_record(tmp_path / "a.csv")
    assert np.array_equal(np.where(np.isfinite(record), record, np.nan), LOST, equal_nan=True)


def test_sparse_counts_lose_no_row_or_column(tmp_path):
    for seed in range(30):
        counts = np.random.default_rng(seed).poisson(0.05, (30, 20))
        np.save(tmp_path / "a.npy", counts)
        assert np.array_equal(read_record(tmp_path / "a.npy"), counts)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines() + "1,2,3\n", "line 41 has 3 cells"),
        (lines(VALUES[:30]) + "1,oops" + ",1" * 22 + "\n", "line 31 holds 'oops'"),
        ("depth,speed\n1,2\n3,4\n", "not a table"),
        ("", "empty"),
    ],
    ids=range(4),
)
def test_a_bad_table_is_explained(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_record(tmp_path / "a.csv")


def save(path):
    writers = {
        ".npy": lambda: np.save(path, VALUES),
        ".mat": lambda: savemat(path, {"btr": VALUES}, do_compression=True),
        ".npz": lambda: np.savez_compressed(path, btr=VALUES),
        ".h5": lambda: xarray.Dataset({"btr": (("y", "x"), VALUES)}).to_netcdf(path, engine="h5netcdf"),
        ".nc": lambda: xarray.Dataset({"btr": (("y", "x"), VALUES)}).to_netcdf(path, engine="h5netcdf"),
        ".csv": lambda: path.write_text(lines()),
    }
    writers.get(path.suffix, lambda: Image.fromarray(GREY).save(path))()


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg", ".npy", ".npz", ".mat", ".h5", ".nc", ".csv"])
def test_damage_gives_one_line_that_names_the_file(tmp_path, suffix):
    save(path := tmp_path / f"a{suffix}")
    whole = path.read_bytes()
    for damaged in (whole[:20], whole[: len(whole) // 2], np.random.default_rng(0).bytes(500)):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=rf"^{re.escape(str(path))}: [^\n]+$"):
            read_record(path)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".npy", ".npz", ".mat", ".h5", ".nc", ".csv"])
def test_the_size_limit(tmp_path, monkeypatch, suffix):
    save(tmp_path / f"a{suffix}")
    monkeypatch.setattr(limits, "MAX_CELLS", GREY.size - 1)
    with pytest.raises(ValueError, match="limit of 959 cells"):
        read_record(tmp_path / f"a{suffix}")


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", VALUES.astype(object))
    with pytest.raises(ValueError, match="not a readable array"):
        read_record(tmp_path / "a.npy")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    save(tmp_path / "a.h5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ValueError, match=r"a\.h5: this needs h5py: pip install 'btrkernels\[formats\]'$"):
        read_record(tmp_path / "a.h5")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "cp850", "cp932"])
def test_any_encoding_keeps_the_values_and_the_degree_signs(tmp_path, encoding):
    text = ",".join(f"{bearing}°" for bearing in BEARINGS) + "\r\n" + lines()
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    record = read_record(tmp_path / "a.txt")
    assert np.array_equal(record, VALUES) and record.columns.degrees()[1] == -165


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_encoding_is_found_wherever_its_sample_ends(tmp_path, monkeypatch, encoding):
    text = "−1,a calm sea,été 𝄞\n" * 40
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    for size in range(100, 200, 4):
        monkeypatch.setattr("btrkernels.models.io.text._SAMPLE_BYTES", size)
        with open_text(tmp_path / "a.txt") as file:
            assert file.read() == text


@pytest.mark.parametrize(("separator", "mark"), [(",", ","), (";", "."), (";", "\u202f"), ("\t", "'")])
@pytest.mark.parametrize("quiet_rows", [0, 3000])
def test_thousands(tmp_path, separator, mark, quiet_rows):
    counts = np.vstack([np.resize(GREY, (quiet_rows, 24)), 10 * GREY.astype(int)])
    rows = (
        [f'"{value:,}"'.replace(",", mark) if value > 999 else str(value) for value in row] for row in counts
    )
    (tmp_path / "a.csv").write_text("\n".join(map(separator.join, rows)), "utf-8")
    assert np.array_equal(read_record(tmp_path / "a.csv"), counts)


def test_a_mark_that_may_be_either_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text(lines(GREY, ";") + ";".join(["1.392"] * 24))
    with pytest.raises(ValueError, match=r"in 1\.392 marks decimals or thousands"):
        read_record(tmp_path / "a.csv")


def test_a_long_loss_of_pings_and_a_dead_last_beam_keep_their_places(tmp_path):
    values = np.tile(VALUES, (5, 1))
    values[45:105] = np.nan
    (tmp_path / "a.csv").write_text(lines(values).replace("nan", ""))
    assert np.array_equal(read_record(tmp_path / "a.csv"), values, equal_nan=True)
    values[:, -1] = np.nan
    (tmp_path / "a.csv").write_text(",".join(BEARINGS) + "\n" + lines(values).replace("nan", ""))
    assert np.array_equal(read_record(tmp_path / "a.csv"), values, equal_nan=True)


@pytest.mark.parametrize(
    ("stored", "options", "want"),
    [
        (LOST, {}, LOST),
        ((GREY - 128.0).astype(np.int8), {"compress": "lzw"}, GREY - 128.0),
        (~GREY.astype(np.uint16), {"photometric": "miniswhite"}, GREY),
        (~GREY, {"photometric": "miniswhite"}, GREY),
        (np.nan_to_num(LOST, nan=-9999), {"nodata": -9999}, LOST),
    ],
    ids=["float64", "int8", "white is zero, 16-bit", "white is zero", "no data"],
)
def test_tiffs_of_every_kind(tmp_path, stored, options, want):
    assert np.array_equal(
        read_record(write_tiff(tmp_path / "a.tif", stored, **options)), want, equal_nan=True
    )


def test_a_matrix_in_a_struct_and_in_matlabs_hdf5(tmp_path):
    savemat(tmp_path / "a.mat", {"s": {"btr": VALUES, "t": np.arange(40) / 2}})
    with h5py.File(tmp_path / "b.mat", "w", userblock_size=512) as file:
        file["s/btr"], file["s/t"] = VALUES.T, np.arange(40)[None] / 2
    with (tmp_path / "b.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    for name in ("a.mat", "b.mat"):
        record = read_record(tmp_path / name, variable="s.btr")
        assert np.array_equal(record, VALUES) and record.rows.values[-1] == 19.5


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize(("colormap", "paper"), [("gray", "white"), ("viridis", "white"), ("gray", "black")])
def test_a_figure_with_axes_must_be_cropped(tmp_path, colormap, paper, suffix):
    figure = Figure(facecolor=paper)
    panel = figure.subplots()
    figure.colorbar(panel.imshow(GREY, cmap=colormap, aspect="auto"))
    panel.tick_params(colors="grey")
    figure.savefig(tmp_path / f"a{suffix}")
    with pytest.raises(ValueError, match="crop it"):
        read_record(tmp_path / f"a{suffix}", colormap=colormap)


def test_blind_sectors_and_sparse_counts_are_no_margin(tmp_path):
    sparse = 255 * (np.random.default_rng(0).random((90, 90)) < 0.03).astype(np.uint8)
    for pixels in (np.pad(GREY, 3), sparse, ~sparse):
        Image.fromarray(pixels).save(tmp_path / "a.png")
        assert np.array_equal(read_record(tmp_path / "a.png"), pixels)


def test_hdf5_values_that_are_marked_missing_or_packed(tmp_path):
    packed = np.random.default_rng(0).integers(0, 900, (20, 30), np.int16)
    packed[3] = 32767
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("btr", data=packed).attrs.update(_FillValue=packed[3, :1], scale_factor=0.1)
    want = np.where(packed == 32767, np.nan, packed / 10)
    assert np.asarray(read_record(tmp_path / "a.h5")) == pytest.approx(want, nan_ok=True)


@pytest.mark.parametrize(("name", "seconds"), [("Time (day)", 86400), ("t [d]", 86400), ("time of day", 1)])
def test_days_as_a_unit(name, seconds):
    assert np.diff(Axis(np.array([0, 0.001]), name).seconds()[0]) == pytest.approx(0.001 * seconds)
