import pytest

from btrkernels.models.io.tracks.reading import read_pair, read_points

START = "2024-05-01T23:59:50"
WANT = [(1, 0, 10.5), (1, 20, -11.25), (2, 10, 200)]
CLEAN = "track,time_s,bearing_deg\n1,0,10.5\n1,20,-11.25\n2,10,200\n"
STAMPED = (
    "track,time_s,bearing_deg,confidence,level_db,bearing_rate_deg_s,bearing_error_deg,timestamp\n"
    "1,0,10.5,0.9,3,0.1,0.5,2024-05-01T23:59:50\n"
    "1,20,-11.25,0.9,3,,0.5,2024-05-02T00:00:10\n"
    "2,10,200,0.9,3,0.1,0.5,2024-05-02T00:00:00\n"
)


def timed(header, *times):
    lines = (f"{track},{time},{bearing}\n" for (track, _, bearing), time in zip(WANT, times, strict=True))
    return f"track,{header},bearing_deg\n" + "".join(lines)


FORMS = {
    "clean": CLEAN,
    "ours": STAMPED,
    "stamps cut to minutes": STAMPED.replace(":50\n", "\n").replace(":10\n", "\n").replace(":00\n", "\n"),
    "German": "Lauf 7;;\n;;\nSpur;Zeit;Peilung\n;s;°\n1;0;10,5\n1;20;-11,25\n2;10;200\nSumme;30;199,25\n",
    "other order": "Az\tid\tTrack ID\tTime (ms)\n10.5\t7\t1\t0\n-11.25\t8\t1.0\t20000\n200\t9\t2\t10000\n",
    "a gap": CLEAN + "2,20,\n2,30,NA\n",
    "zones": timed("time", "2024-05-02T01:59:50+02:00", "2024-05-02T00:00:10Z", "2024-05-02T00:00:00Z"),
    "day first": timed("time", "01/05/2024 23:59:50", "02/05/2024 00:00:10", "02/05/2024 00:00:00"),
    "clock": timed("time", "23:59:50", "00:00:10", "00:00:00"),
    "date and clock": timed("date,time", "2024-05-01,23:59:50", "2024-05-02,00:00:10", "2024-05-02,00:00:00"),
    "Unix": timed("time", 1714607990, 1714608010, 1714608000),
    "Unix ms": timed("timestamp", 1714607990000, 1714608010000, 1714608000000),
    "spreadsheet days": timed("time", *(45414 + seconds / 86400 for seconds in (-10, 10, 0))),
}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="truth.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding)
        return tmp_path / name

    return save


def rows(points):
    return list(zip(points.track, points.time_s.round(3), points.bearing_deg, strict=True))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_points(saved, form):
    truth = saved(FORMS[form], encoding="utf-16" if form == "German" else "utf-8")
    assert rows(read_points(truth, START)) == WANT
    assert list(map(rows, read_pair(saved(STAMPED, "tracks.csv"), truth))) == [WANT, WANT]


@pytest.mark.parametrize("date", ["01/05/2024", "05/01/2024"])
def test_the_other_file_tells_day_from_month(saved, date):
    truth = saved(f"track,time,bearing\n1,{date} 23:59:52,10\n1,{date} 23:59:55,10\n")
    assert list(read_pair(saved(STAMPED, "tracks.csv"), truth)[1].time_s) == [2, 5]


def test_stamps_against_seconds_need_a_start(saved):
    files = saved(CLEAN, "tracks.csv"), saved(FORMS["zones"])
    for pair in (files, files[::-1]):
        with pytest.raises(ValueError, match="--start"):
            read_pair(*pair)
        assert list(map(rows, read_pair(*pair, START))) == [WANT, WANT]


def test_seconds_that_go_back_by_a_day_are_no_midnight(saved):
    assert list(read_points(saved(timed("time_s", 0, 86000, 5))).time_s) == [0, 86000, 5]


def test_names_are_never_taken_for_titles_or_totals(saved):
    names = ["whale", *["7"] * 20, "ship 2", "ferry"]
    lines = (f"{name},{row},{10 + row}\n" for row, name in enumerate(names))
    assert list(read_points(saved("track,time_s,bearing_deg\n" + "".join(lines))).track) == names


@pytest.mark.parametrize("text", ["", "track,time_s,bearing_deg\n", "Run 7\nTrack;Time;Bearing\n;;\n"])
def test_no_points(saved, text):
    assert len(read_points(saved(text))) == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,0,10\n1,1,10\n", "no column of bearings"),
        ("track,row,bearing\n1,0,10\n", "no column of times"),
        ("time,bearing\n0,10\n0,20\n", "no column of tracks"),
        ("track,time,bearing\n1,0,1.5\n", "radians"),
        (CLEAN + "2,,30\n", "row 4 .* no time"),
        (CLEAN + ",40,30\n", "row 4 .* no track"),
        (CLEAN.replace("10.5", "about 10"), "line 2 holds 'about 10'"),
        (FORMS["zones"].replace("10.5", "about 10"), "line 2 holds 'about 10'"),
        ("nothing of the kind\n", "not a table"),
    ],
)
def test_faults_name_the_file_and_the_cause(saved, text, cause):
    with pytest.raises(ValueError, match=rf"truth\.csv: .*{cause}"):
        read_points(saved(text))
