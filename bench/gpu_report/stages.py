"""Running stages: commands with a time limit, whose failure is a result and stops nothing."""

import os
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

LINES_KEPT = 60
POLL_SECONDS = 0.1
GRACE_SECONDS = 5  # from the interrupt, on which pytest reports its failures, to the kill


class Stage(NamedTuple):
    name: str
    command: Sequence[str]
    folder: Path
    variables: Mapping[str, str] = {}
    expects: str = ""  # without this in its output the stage failed, as when every test is skipped


class Result(NamedTuple):
    name: str
    status: str  # "passed", "failed" or "timed out"
    seconds: float
    command: str
    output: list[str]  # its end


def _signal(process: subprocess.Popen[bytes], number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Its workers and compilers go too, and a hung kernel with them."""
    _signal(process, signal.SIGKILL)
    process.wait()


def _start(stage: Stage, log: Path) -> subprocess.Popen[bytes]:
    variables = [f"{name}={value}" for name, value in {"PYTHONUNBUFFERED": "1", **stage.variables}.items()]
    command = ["env", "-C", str(stage.folder), *variables, *stage.command]  # it logs whatever is missing
    # A shell's background job ignores interrupts, and so would its children.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with log.open("w") as file:
        return subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True, preexec_fn=heed)


def read_log(logs: Path, name: str) -> str:
    return (logs / f"{name}.log").read_text(errors="replace")


def run_together(stages: Sequence[Stage], limit: float, logs: Path) -> Iterator[Result]:
    """The results, as the stages end."""
    start = time.monotonic()
    running = {logs / f"{stage.name}.log": stage for stage in stages}
    processes = {log: _start(stage, log) for log, stage in running.items()}
    interrupted: set[Path] = set()
    try:
        while processes:
            time.sleep(POLL_SECONDS)
            seconds = time.monotonic() - start
            for log, process in list(processes.items()):
                if (code := process.poll()) is None and seconds < limit + GRACE_SECONDS:
                    if seconds >= limit and log not in interrupted:
                        interrupted.add(log)
                        _signal(process, signal.SIGINT)
                    continue
                _stop(processes.pop(log))
                stage = running[log]
                output = read_log(logs, stage.name)
                passed = code == 0 and stage.expects in output
                status = (
                    "timed out" if code is None or log in interrupted else "passed" if passed else "failed"
                )
                end = output.splitlines()[-LINES_KEPT:]
                yield Result(stage.name, status, round(seconds, 1), shlex.join(stage.command), end)
    finally:
        for process in processes.values():
            _stop(process)
