import pytest

from tests.slurm.lab import slurm_lab


@pytest.fixture(scope="session")
def _slurm_lab(tmp_path_factory):
    machines = "machine,cpu,memory,gpu,gpu_model\nn1,4,8G,2,a100\nn2,4,8G,2,a100\n"
    with slurm_lab(tmp_path_factory.mktemp("slurm"), machines, 'kill_after = "1s"') as lab:
        yield lab


@pytest.fixture
def lab(_slurm_lab, tmp_path):
    """With no partitions, teams or defaults, as after `setup`."""
    _slurm_lab.work = tmp_path
    yield _slurm_lab
    _slurm_lab.drain()
