"""Tools that call Slurm, unmodified. Each does real work, and sees a failure as one."""

import os
from pathlib import Path

import pytest

from tests.live import assert_offline, require

PROGRAMS = Path(__file__).with_name("clients")
BIN = Path(os.environ.get("CLIENTS", Path(__file__).parents[2] / "build" / "clients")) / "bin"


@pytest.fixture
def run(lab):
    assert_offline()

    def run(line, bin=BIN):
        require(bin.exists(), "`make test-slurm` installs the clients")
        return lab.sh(
            f"PATH={bin}:$PATH HOME=$PWD; cp {PROGRAMS}/*.py {PROGRAMS}/S* .; {line}", 300
        )

    return run


@pytest.mark.slurm
def test_submitit_runs_an_array_two_tasks_and_a_checkpoint(run):
    assert run("python with_submitit.py") == [
        "slurm",
        "[1, 4, 9]",
        "[(0, 0, True, 4), (1, 1, True, 4), (2, 0, True, 4), (3, 1, True, 4)]",
        "True",
        "[None, '1']",
        "COMPLETED FAILED CANCELLED",
    ]


@pytest.mark.slurm
def test_hydra_sweeps(run):
    sweep = "python with_hydra.py --multirun hydra/launcher=submitit_slurm +n={} > /dev/null"
    results = run(f"{sweep.format('2,3')} && cat result-2 <(echo) result-3")
    assert [(line.split()[0], line[-2:]) for line in results] == [("6", "_0"), ("4", "_1")]
    assert run(f"! {sweep.format('0')} 2> errors && grep -c ^ZeroDivisionError errors") == ["1"]


@pytest.mark.slurm
def test_dask_scales_out_and_cancels_its_workers(run, lab):
    assert run("python with_dask.py") == ["55", "2", "ZeroDivisionError"]
    lab.client.wait_all(timeout=60)


@pytest.mark.slurm
def test_snakemake_builds_its_target_and_names_the_rule_that_failed(run):
    options = "--executor slurm --jobs 4 --keep-going --slurm-init-seconds-before-status-checks 2"
    options += " --seconds-between-status-checks 2"
    line = (
        f"! snakemake total broken {options} 2> log && cat total && grep -o 'status is.*FAILED' log"
    )
    assert run(f"{line} | uniq || {{ cat log; false; }}") == [
        "1 1 1",
        "2 1 1",
        "status is: 'FAILED",
    ]


@pytest.mark.slurm
def test_parsl_runs_apps_in_a_block(run):
    assert run("python with_parsl.py") == ["[(12, True), (6, True)]", "ZeroDivisionError", "FAILED"]


@pytest.mark.slurm
def test_simple_slurm_submits_lists_and_cancels(run):
    assert run("python with_simple_slurm.py") == ["2 4", "PD held", "False"]


@pytest.mark.torch
def test_lightning_gives_every_rank_its_number(run):
    line = "ran -N 2 --ntasks-per-node=2 --wrap 'srun python with_lightning.py 2> errors | sort'"
    assert run(line, Path(os.environ["TORCH"], "bin")) == [
        f"True {rank} {rank // 2} {rank % 2} 4 n1" for rank in range(4)
    ]
