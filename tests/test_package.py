import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_a_wheel_built_from_the_source_distribution_has_every_file(tmp_path):
    build = sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT
    subprocess.run(build, check=True)
    shipped = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    own = [file.relative_to(ROOT / "src") for file in ROOT.glob("src/evenhand/**/*.*")]
    own += ["evenhand" / file.relative_to(ROOT) for file in ROOT.glob("examples/*.*")]
    assert {str(file) for file in own if "__pycache__" not in file.parts} - shipped == set()
