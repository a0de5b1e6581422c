from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from btrkernels.models.data.folder import Sample
from btrkernels.models.data.splits import cross_validation, recording_of


def sample(group, name, corner=(0, 0)):
    return Sample(group, Path(name), Path(name), (8, 8), corner)


@given(
    tiles=st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=6, max_size=20),
    folds=st.integers(2, 5),
    seed=st.integers(0, 99),
)
def test_no_recording_straddles_a_split_and_each_sample_validates_once(tiles, folds, seed):
    samples = [
        sample(group, f"{group}_r{recording}_{tile}.png")
        for recording, counts in enumerate(tiles)
        for group, count in zip("HL", counts, strict=True)
        for tile in range(count)
    ]
    test, all_folds = cross_validation(samples, folds, recording=r"r\d+", seed=seed)
    assert Counter(test + [s for fold in all_folds for s in fold.validation]) == Counter(samples)
    for fold in all_folds:
        parts = (test, fold.train, fold.validation)
        assert sum(len({recording_of(s, r"r\d+") for s in part}) for part in parts) == len(tiles)
        assert sum(map(len, parts)) == len(samples)
        assert all({s.group for s in part} == {"H", "L"} for part in parts)


def test_each_group_is_split_six_two_two():
    samples = [
        sample(group, f"{n}.png") for group, count in (("mud", 209), ("sand", 174)) for n in range(count)
    ]
    test, folds = cross_validation(samples, 4)
    for part in (test, *(fold.validation for fold in folds)):
        counts = Counter(s.group for s in part)
        assert counts["mud"] in range(40, 45)
        assert counts["sand"] in range(33, 37)
    assert cross_validation(samples, 4)[0] == test != cross_validation(samples, 4, seed=1)[0]


def test_crops_of_one_image_stay_together():
    samples = [sample("a", f"{n}.png", (top, 0)) for n in range(10) for top in range(3)]
    test, _ = cross_validation(samples, 4)
    assert set(Counter(s.image for s in test).values()) == {3}


@pytest.mark.parametrize(
    ("pattern", "message"),
    [(r"\d{14}", r"r0_0\.png.*matches nothing"), ("(", "no regular expression"), (r"r\d", "a: 3 recordings")],
)
def test_an_unusable_pattern_is_explained(pattern, message):
    with pytest.raises(ValueError, match=message):
        cross_validation([sample("a", f"r{n % 3}_{n}.png") for n in range(12)], 4, recording=pattern)


def test_by_default_tiles_of_one_recording_stay_together_across_sides_and_groups():
    samples = [
        sample(group, f"{side}_202404300{recording:03}00{group}_tile_{tile}.png")
        for group in "HL"
        for side in ("left", "right")
        for recording in range(23)
        for tile in range(1 + recording % 2)
    ]
    test, folds = cross_validation(samples, 4)
    parts = [test, *(fold.validation for fold in folds)]
    assert sum(len({recording_of(s, r"\d{14}") for s in part}) for part in parts) == 23
    assert all(len(part) == pytest.approx(len(samples) / 5, rel=0.25) for part in parts)


@given(sizes=st.lists(st.integers(6, 90), min_size=1, max_size=3), share=st.sampled_from([0.01, 0.2, 0.5]))
def test_every_group_has_a_few_runs_of_neighbours_in_every_part(sizes, share):
    samples = [sample(str(group), f"frame{n}.png") for group, size in enumerate(sizes) for n in range(size)]
    test, folds = cross_validation(samples, 4, test_share=share)
    parts = [test, *(fold.validation for fold in folds)]
    assert Counter(s for part in parts for s in part) == Counter(samples)
    for part in parts:
        for group in range(len(sizes)):
            numbers = {int(s.image.stem[5:]) for s in part if s.group == str(group)}
            assert 1 <= sum(number - 1 not in numbers for number in numbers) <= 4
