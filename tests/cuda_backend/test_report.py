"""The parts of `make gpu-report` that its rehearsal does not reach."""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import typer

from bench.__main__ import SUITES
from bench.gpu_report import __main__ as report
from bench.gpu_report import machine, plan, stages, targets
from bench.gpu_report.stages import Stage
from bench.record import Row, Timing


def test_a_failing_stage_stops_nothing(tmp_path, monkeypatch):
    def phase(name, code, seconds=100, **options):
        return plan.Phase(seconds, [Stage(name, [sys.executable, "-S", "-c", code], tmp_path, **options)])

    phases = [
        phase(
            "hangs", "import signal, time; signal.signal(2, signal.SIG_IGN); time.sleep(1000)", seconds=0.2
        ),
        phase("fails", "raise SystemExit('why')"),
        phase("skips", "print('3 skipped')", expects=" passed"),
        plan.Phase(100, [Stage("missing", ["no-such-program"], tmp_path)]),
        phase("passes", "print('3 passed')", expects=" passed"),
    ]
    monkeypatch.setattr(stages, "GRACE_SECONDS", 0.2)
    monkeypatch.setattr(plan, "phases", lambda *_: phases)
    with pytest.raises(typer.Exit) as exit:
        report.main(out=tmp_path, work=tmp_path, commit="abc", rehearse=True)
    (path,) = tmp_path.glob("gpu-*.json")
    record = json.loads(path.read_text())
    assert exit.value.exit_code == 1
    assert [stage["status"] for stage in record["stages"]] == ["timed out", *["failed"] * 3, "passed"]
    assert (record["commit"], record["stages"][1]["output"]) == ("abc", ["why"])
    assert "why" in path.with_suffix(".log").read_text().splitlines()
    assert [target["status"] for target in record["targets"]] == ["not measured"] * len(targets.TARGETS)


def test_a_stage_that_times_out_still_reports_its_failures(tmp_path, monkeypatch):
    (tmp_path / "test_slow.py").write_text(
        "import pathlib, time\n"
        "def test_fails(): assert 'the reason' == ''\n"
        "def test_hangs(): pathlib.Path('hanging').touch(); time.sleep(1000)\n"
    )
    late = SimpleNamespace(monotonic=lambda: 100 * (tmp_path / "hanging").exists(), sleep=time.sleep)
    monkeypatch.setattr(stages, "time", late)
    stage = Stage("slow", plan.PYTEST, tmp_path, {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    (result,) = stages.run_together([stage], 100, tmp_path)
    assert result.status == "timed out"
    assert "AssertionError: assert 'the reason'" in stages.read_log(tmp_path, "slow")


@pytest.mark.parametrize(
    ("capability", "release", "builds"),
    [("7.0", "12.9", ["7.0"]), ("9.0", "12.9", ["9.0", "7.0+PTX"]), ("9.0", "13.0", ["9.0", "7.5+PTX"])],
)
@pytest.mark.parametrize("passed", [(), ("selfcheck", "compile-triton")])
def test_the_plan_for_a_card(capability, release, builds, passed):
    card = machine.describe(True, "abc")._replace(
        rehearsal=False, capability=capability, nvcc=f"release {release}", triton="3.6"
    )
    phases = list(plan.phases(card, Path("native"), Path("other"), passed))
    assert sum(phase.seconds for phase in phases) + stages.GRACE_SECONDS < 10 * 60 - 30
    assert [stage.variables["TORCH_CUDA_ARCH_LIST"] for stage in phases[0].stages] == builds
    timed = [word for phase in phases[2:] for stage in phase.stages for word in stage.command]
    assert "--backend=cuda" in timed
    assert ("--backend=triton" in timed) == (capability == "9.0")
    assert len(phases[2:]) == (2 if capability == "9.0" and not passed else 1)


def test_every_target_has_a_case_and_a_peer():
    cases = {case.name: case for suite in SUITES.values() for case in suite.cases("cuda")}
    for target in targets.TARGETS:
        roles = {each.role for each in cases[target.case].contenders if not each.slow_to_compile}
        assert roles >= {"ours", "compiled" if target.comparison == "compiled" else "eager"}


def measured_row():
    def timing(name, role, seconds, backend=None, graphed=False):
        return Timing(name, role, backend, graphed, ["cuda"] if backend else [], [seconds])

    return Row(
        "case",
        [
            timing("slow", "eager", 90),
            timing("quick", "eager", 60),
            timing("compiled", "compiled", 12),
            timing("quick", "eager", 8, graphed=True),
            timing("channels-last", "ours", 2, "auto"),
            timing("contiguous", "ours", 3, "auto"),
            timing("contiguous", "ours", 1, "auto", graphed=True),
            timing("contiguous", "ours", 6, "triton"),
        ],
    )


@pytest.mark.parametrize(
    ("comparison", "measured", "status"),
    [
        ("eager", {"auto": 20, "triton": 10}, "met"),
        ("compiled", {"auto": 4, "triton": 2}, "missed"),
        ("graphed", {"auto": 8}, "met"),
    ],
)
def test_a_target_sets_our_slower_format_against_the_fastest_like_peer(comparison, measured, status):
    verdict = targets.judge(targets.Target("case", comparison, 8), [measured_row()])
    assert (verdict.measured, verdict.auto_took, verdict.status) == (measured, ["cuda"], status)


def test_a_target_is_not_met_by_default_of_a_peer():
    row = measured_row()
    row.timings[1].failure = "out of memory"
    assert targets.judge(targets.Target("case", "eager", 8), [row]).status == "not measured"


def test_no_eager_loss_peer_reads_a_value_back():
    """That would break its capture as a CUDA graph. The meta device, having no values, refuses it too."""
    for case in SUITES["losses"].cases("cuda"):
        with mock.patch.object(torch.Tensor, "to", lambda x, *_, **__: torch.empty_like(x, device="meta")):
            runs = [peer.prepare() for peer in case.contenders if peer.role == "eager"]
        assert [run()[1].is_meta for run in runs] == [True]
