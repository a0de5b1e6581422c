"""The parts of `make gpu-report` that its rehearsal does not reach."""

import json
import sys
from pathlib import Path

import pytest
import typer

from bench.cases import GPU_CASES
from bench.gpu_report import __main__ as report
from bench.gpu_report import machine, plan
from bench.gpu_report.stages import Stage


def test_a_failing_stage_stops_nothing(tmp_path, monkeypatch):
    def phase(name, code, seconds=100, **options):
        return plan.Phase(seconds, [Stage(name, [sys.executable, "-S", "-c", code], tmp_path, **options)])

    phases = [
        phase("hangs", "import time; time.sleep(1000)", seconds=0.2),
        phase("fails", "raise SystemExit('why')"),
        phase("skips", "print('3 skipped')", expects=" passed"),
        plan.Phase(100, [Stage("missing", ["no-such-program"], tmp_path)]),
        phase("passes", "print('3 passed')", expects=" passed"),
    ]
    monkeypatch.setattr(plan, "phases", lambda *_: phases)
    with pytest.raises(typer.Exit) as exit:
        report.main(out=tmp_path, work=tmp_path, commit="abc", rehearse=True)
    (path,) = tmp_path.glob("gpu-*.json")
    record = json.loads(path.read_text())
    assert exit.value.exit_code == 1
    assert [stage["status"] for stage in record["stages"]] == ["timed out", *["failed"] * 3, "passed"]
    assert (record["commit"], record["stages"][1]["output"]) == ("abc", ["why"])


@pytest.mark.parametrize(
    ("capability", "release", "builds"),
    [("7.0", "12.9", ["7.0"]), ("9.0", "12.9", ["9.0", "7.0+PTX"]), ("9.0", "13.0", ["9.0", "7.5+PTX"])],
)
def test_the_plan_for_a_card(capability, release, builds):
    card = machine.describe(True, "abc")._replace(
        rehearsal=False, capability=capability, nvcc=f"release {release}"
    )
    phases = plan.phases(card, Path("native"), Path("other"))
    assert sum(phase.seconds for phase in phases) < 8 * 60 - 20
    assert [stage.variables["TORCH_CUDA_ARCH_LIST"] for stage in phases[0].stages] == builds
    words = [phase.stages[0].command[-1].removeprefix("--only=").split()[0] for phase in phases[2:]]
    assert all(sum(word in str(case) for word in words) == 1 for case in GPU_CASES)
