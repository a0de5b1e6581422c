"""The benchmark's harness and peers. Nothing here depends on how long a call takes."""

import os
import sys
from itertools import islice
from unittest import mock

import pytest
import torch
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import btrkernels
from bench import __main__ as command
from bench import lane_model, layers, publish, race, record
from bench.case import FORMATS, Case, Contender
from btrkernels.models.benchmark import baselines, timing

QUICKLY = race.Options(seconds=0)


@pytest.fixture(autouse=True)
def _with_cudnns_flags_restored():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        yield


@pytest.mark.parametrize("x_form", baselines.X_FORMS)
@settings(max_examples=12)
@given(st.sampled_from([1, 3, 5, 9]), st.integers(1, 7), st.integers(1, 7), st.sampled_from(list(FORMATS)))
def test_each_loop_matches_the_oracle(x_form, kernel_size, height, width, layout):
    layer = btrkernels.ESC(3, kernel_size).double()
    x = torch.randn(2, 3, height, width).double().contiguous(memory_format=FORMATS[layout]).requires_grad_()
    with btrkernels.use_backend("reference"):
        want = layer(x)
    got = baselines.slice_loops(layer, FORMATS[layout], x_form)(x)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, x.detach()) for y in (got, want)))


@pytest.mark.parametrize("rolled", [False, True])
def test_resas_loops_match_the_oracle(rolled):
    layer, x = btrkernels.RESA(3, 5).double(), torch.randn(2, 3, 9, 21).double()
    want = btrkernels.reference.resa(x, list(layer.parameters()))
    torch.testing.assert_close(baselines.ShiftLoop(layer, rolled)(x), want)


def test_the_hoisted_loop_keeps_only_the_taps_that_must_wait():
    loop = baselines.X_FORMS["hoisted"](btrkernels.Sweep(2, "left", kernel="x"))
    assert (len(loop.hoisted_taps), len(loop.looped_taps)) == (8, 9)


def test_contenders_take_turns_in_changing_order(monkeypatch):
    monkeypatch.setattr(timing, "TURN_SECONDS", 0)
    calls = []
    runs = {name: lambda name=name: calls.append(name) for name in "abc"}
    assert len(list(islice(timing.rounds(runs, "cpu"), 8))) == 8
    orders = {"".join(calls[start : start + 3]) for start in range(0, 24, 3)}
    assert len(orders) > 1
    assert all(sorted(order) == ["a", "b", "c"] for order in orders)


def test_a_wrong_or_broken_contender_is_recorded_and_not_timed():
    def giving(*values):
        return lambda: lambda: [torch.tensor([value]) for value in values]

    contenders = [
        Contender("right", "ours", giving(1.0, 2.0)),
        Contender("wrong gradient", "ours", giving(1.0, 2.1)),
        Contender("NaN", "ours", giving(torch.nan, 2.0)),
        Contender("broken", "library", lambda: 1 / 0),
        Contender("another loss", "library", giving(5.0, 6.0), oracle=giving(5.0, 6.0)),
        Contender("peer", "eager", giving(1.0, 2.0)),
    ]
    row = race.race(Case("toy", torch.float32, contenders), QUICKLY)
    assert {each.contender for each in row.timings if each.samples} == {"right", "another loss", "peer"}
    assert {each.contender for each in row.timings if each.failure} == {"wrong gradient", "NaN", "broken"}


def test_the_back_end_that_ran_is_recorded():
    case = layers.LayerCall("MSC", (1, 8, 5, 6), torch.float32, True, "cpu").case()
    options = QUICKLY._replace(backends=["auto", "torch"], peers=False)
    row = race.race(case._replace(seconds_at_limit=None), options)
    assert not row.failures
    assert [row.ours(name)[0].ran for name in options.backends] == [["cpu"], ["torch"]]


@pytest.mark.parametrize(
    ("context", "network", "backward"), [("SCNN", "ResNet-18", True), ("RESA", "ERFNet", False)]
)
def test_the_lane_models_agree(context, network, backward):
    model = lane_model.LaneModel(context, network, (1, 3, 24, 32), torch.float32, backward, "cpu")
    row = race.race(model.case(), QUICKLY)
    assert not row.failures
    assert len(row.speed_ups("auto")) == 2


def test_the_spread_is_of_each_rounds_own_ratio():
    ours = record.Timing("", "ours", samples=[1, 2, 4, 1, 1])
    assert record.SpeedUp(ours, record.Timing("", "eager", samples=[3, 6, 12, 3, 3])).spread == 0
    assert record.SpeedUp(ours, record.Timing("", "eager", samples=[3, 8, 20, 6, 7])).spread == 0.2


def test_random_shapes_draw_every_layer_in_both_types():
    cases = layers.random_cases(40, 2027, "cpu")
    assert len({(case.name.split()[0], case.dtype) for case in cases}) == 8


def bench(*arguments):
    app = typer.Typer()
    app.command()(command.main)
    return CliRunner().invoke(app, arguments)


def test_a_resumed_run_times_only_what_is_missing(tmp_path, monkeypatch):
    raced = []
    monkeypatch.setattr(
        command, "race", lambda case, *_: raced.append(case.name) or record.Row(case.name, [])
    )
    path = tmp_path / "record.json"
    bench("layers", "--random=1", "--only=forward", f"--json={path}")
    bench("layers", "--random=1", "--resume", f"--json={path}")
    assert [name.split()[-1] for name in raced] == ["forward", "training"]
    assert [row.case for row in record.read_rows(path)] == raced


@pytest.mark.parametrize("argument", ["lairs", "--only=nothing", "--only=(", "--device=tpu"])
def test_a_bad_choice_is_refused_before_anything_is_written(tmp_path, argument):
    assert bench(argument, f"--json={tmp_path / 'record.json'}").exit_code == 2
    assert not list(tmp_path.iterdir())


def test_a_record_from_another_setup_is_not_resumed(tmp_path):
    record.write_rows(path := tmp_path / "record.json", "another machine", [])
    assert bench("layers", "--resume", f"--json={path}").exit_code == 2
    assert record.read_setup(path) == "another machine"


def test_the_manuals_tables_are_those_of_the_records():
    assert publish.page() == publish.PAGE.read_text(encoding="utf-8"), "run python -m bench.publish"


def test_after_a_failure_on_a_gpu_a_new_process_takes_the_rest(tmp_path, monkeypatch):
    def fail(case, *_):
        return record.Row(case.name, [record.Timing("fused", "ours", failure="illegal memory access")])

    arguments = ["layers", "--random=1", "--device=cuda", f"--json={tmp_path / 'record.json'}"]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "a card")
    monkeypatch.setattr(command, "race", fail)
    monkeypatch.setattr(sys, "orig_argv", ["python", "-m", "bench", *arguments])
    monkeypatch.setattr(os, "execv", execv := mock.Mock(side_effect=SystemExit))
    bench(*arguments)
    again = execv.call_args.args[1][3:]
    result = bench(*again)
    assert (execv.call_count, result.exit_code, result.output.count("illegal memory access")) == (1, 1, 2)


@pytest.mark.parametrize(
    ("latest", "once"),
    [((1, 0.01, 0.05), []), ((1, 1, 5), ["second"]), ((1, 4, 5), ["ours", "first", "second"])],
)
def test_only_hopeless_peers_and_very_long_calls_are_timed_once(latest, once):
    timings = [
        record.Timing("ours", "ours"),
        record.Timing("first", "eager"),
        record.Timing("second", "eager"),
    ]
    seconds = {each.label: call for each, call in zip(timings, latest, strict=True)}
    assert [each.label for each in race._too_slow_for_rounds(timings, seconds)] == once


def test_a_peer_is_not_judged_by_its_first_call(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(race, "clock", lambda device: now[0])

    def peer(name, *costs):
        costs = list(costs)

        def run():
            now[0] += costs.pop(0) if costs else 0
            return [torch.ones(1)]

        return Contender(name, "eager", lambda: run)

    row = race.race(Case("toy", torch.float32, [peer("cold", 2, 0.01), peer("warm", 0.02, 0.02)]), QUICKLY)
    assert [len(each.samples) for each in row.timings] == [race.FEWEST_ROUNDS] * 2
