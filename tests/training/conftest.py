import pytest

from btrkernels.models.training import run


@pytest.fixture
def save_every_step(monkeypatch):
    monkeypatch.setattr(run.Run, "save_is_due", lambda self: True)
