import pytest

import lamina


@pytest.fixture(autouse=True)
def eight_devices(monkeypatch):
    monkeypatch.setenv("LAMINA_CPU_DEVICES", "8")


@pytest.fixture
def row():
    return lamina.make_mesh((4,), ("x",))


@pytest.fixture
def grid():
    return lamina.make_mesh((2, 3), ("x", "y"))
