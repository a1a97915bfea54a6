import os
import subprocess
import sys
import tomllib

import pytest

from evenhand import simulate
from evenhand.api.files import convert_site
from experiments import slurm_site
from tests.live import assert_offline
from tests.slurm.real import beside_slurm

pytestmark = pytest.mark.slurm


def test_a_real_sites_exports_become_its_configuration(tmp_path):
    assert_offline()
    command = beside_slurm(tmp_path, sys.executable, slurm_site.__file__, "1", "3")
    environment = os.environ | {"MORE_SLURM_CONF": slurm_site.CONF}
    subprocess.run(command, env=environment, check=True, timeout=400)
    config = tmp_path / "evenhand.toml"
    for shares in "accounts.txt", "sshare.txt":
        names = "nodes.txt", "partitions.txt", "config.txt", "qos.txt", shares
        convert_site([tmp_path / name for name in names], config)
        rules = tomllib.loads(config.read_text())
        assert rules["teams"]["vision"] == {"members": ["bin", "daemon"], "weight": 3}
        assert rules["users"] == {"bin": {"weight": 2}}
        assert rules["partitions"]["short"] == {"machines": "n2", "max_time_limit": "1h"}
        assert rules["slurm"]["qos"]["high"] == {"priority": 10, "per_user": {"max_running": 2}}
        assert rules["slurm"]["weights"]["fair_share"] == 2000
    replayed = simulate(tmp_path / "sacct.txt", tmp_path / "nodes.txt", config=config).summary
    assert (replayed.policy, replayed.jobs.finished) == ("slurm", 3)
