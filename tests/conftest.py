import pytest


@pytest.fixture(autouse=True)
def isolate_matplotlib_backend(monkeypatch):
    """Restore MPLBACKEND after each test. The CLI sets it, and notebooks that inherit it display no figures."""
    monkeypatch.setenv("MPLBACKEND", "agg")


def pytest_make_parametrize_id(val, argname):
    """Exclude bytes from test IDs: archives contain timestamps, and xdist needs identical IDs in every worker."""
    return argname if isinstance(val, bytes) else None
