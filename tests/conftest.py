import os
from pathlib import Path

import pytest
from hypothesis import settings

import evenhand
from building.in_place import is_stale

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("thorough", deadline=None, database=None, max_examples=3000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

pytest_plugins = ["tests.live", "tests.browser"]


def pytest_sessionstart():
    root = Path(__file__).resolve().parents[1]
    if Path(evenhand.__file__).resolve().is_relative_to(root / "src") and is_stale(root):
        raise pytest.UsageError("The compiled modules in src/ are stale. Run `make compile`.")


@pytest.fixture(scope="session")
def traces():
    default = Path(__file__).parents[2] / "shared" / "traces"
    folder = Path(os.environ.get("EVENHAND_TRACES", default))
    if not folder.is_dir():
        pytest.skip("the public traces are absent; set EVENHAND_TRACES to their folder")
    return folder


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write
