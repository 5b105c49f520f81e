import json
import os
from pathlib import Path

import jax
import matplotlib
import pytest

import gtjax as gt

matplotlib.use("agg")
# 64-bit mode stays off, as it is for most users: table-level functions must enter it themselves.
jax.config.update("jax_numpy_rank_promotion", "raise")

SHARED = Path(os.environ.get("GTJAX_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session", autouse=True)
def _private_compile_cache(tmp_path_factory):
    os.environ["GTJAX_CACHE_DIR"] = str(tmp_path_factory.mktemp("compiled"))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="session")
def shared():
    """Read a public panel or a file of reference answers; skip where they are absent."""

    def read(name):
        if not (SHARED / name).exists():
            pytest.skip(f"{name} is not in GTJAX_TEST_DATA")
        path = SHARED / name
        return json.loads(path.read_text()) if path.suffix == ".json" else gt.read(path)

    return read


@pytest.fixture
def compilations():
    """A list that grows whenever XLA compiles."""
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
