import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from evenhand import ServiceError
from tests.live import PATIENCE, Site, eventually, noted, pids_in, require

HOG = [sys.executable, "-c", "import time; x = b'x' * (300 << 20); time.sleep(600)"]
SPIN = ["sh", "-c", "for n in 1 2 3; do while :; do :; done & done; wait"]


@pytest.mark.parametrize("cgroups", ["true", "false"])
def test_a_job_over_a_limit_ends_with_that_reason_and_its_neighbour_is_unharmed(site, cgroups):
    site.serve(config=f"cgroups = {cgroups}")
    (machine,) = site.client.machines()
    if cgroups == "true" and not machine.limits.startswith("cgroup v"):
        pytest.skip("this account may make no control groups")
    assert (machine.limits == "affinity and watchdog") == (cgroups == "false")
    neighbour = site.client.submit(noted("a"), folder=site.folder, memory="100M")
    hog, _ = site.finish(HOG, memory="100M", name="hog")
    assert (hog.state, hog.reason, "100M" in hog.detail) == ("failed", "oom", True)

    cpu = 0.25 if cgroups == "true" else 1
    spinner, _ = site.finish(SPIN, cpu=cpu, time_limit=1)
    assert spinner.reason == "timeout"
    assert 0 < spinner.cpu_seconds < cpu * (spinner.ended - spinner.started) + 0.1
    (site.folder / "a.go").touch()
    assert site.client.wait(neighbour, timeout=PATIENCE)[0].state == "done"
    row = next(row for row in site.client.usage().rows if row.name == "hog")
    assert (row.out_of_memory, row.suggested.memory >= 200 << 20) == (1, True)
    assert f"--mem {row.suggested.memory / 2**20:.0f}M" in site.cli("usage").stdout


def test_a_full_disk_refuses_new_work_and_loses_nothing(tmp_path):
    site = Site(tmp_path)
    site.home.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=8M,mode=700", "x", site.home]
    ).returncode:
        pytest.skip("this account cannot mount a small disk")
    try:
        site.serve()
        ids = [site.client.submit(noted(name, 3), folder=tmp_path) for name in "abc"]
        pids_in(tmp_path / "a"), pids_in(tmp_path / "b")
        subprocess.run(["dd", "if=/dev/zero", f"of={site.home}/filler", "status=none"])
        with pytest.raises(ServiceError, match="disk is nearly full"):
            site.client.submit(["true"])
        for name in "abc":
            (tmp_path / f"{name}.go").touch()
        eventually(lambda: len(site.runner_processes()) == 1)
        assert "disk is nearly full" in site.client.why(ids[2]).job.detail
        (site.home / "filler").unlink()
        assert [job.exit_code for job in site.client.wait(*ids, timeout=PATIENCE)] == [3, 3, 3]
        assert [len(pids_in(tmp_path / name)) for name in "abc"] == [1, 1, 1]
        assert list(site.states()) == ids
    finally:
        site.close()
        subprocess.run(["umount", "--lazy", site.home], check=True)


def test_gpus_go_by_uuid_round_an_outsider_and_only_once_the_last_process_is_gone(site):
    require(shutil.which("cc"), "there is no C compiler to build a stand-in for NVML")
    source, busy = Path(__file__).with_name("nvml.c"), site.folder / "busy"
    library = site.folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    busy.write_text(f"2 {os.getpid()}\n")
    site.environment |= {"LD_LIBRARY_PATH": str(site.folder), "NVML_PROCESSES": str(busy)}
    site.environment.pop("CUDA_VISIBLE_DEVICES", None)
    site.serve(machines=None)
    client, options = site.client, {"cpu": 0.1, "gpu": 1, "folder": site.folder}

    python = (
        f'{sys.executable} -c "import os, time; print(os.getpid(), flush=True); time.sleep(600)"'
    )
    (site.folder / "inner.sh").write_text(f"echo $$ >> tree; {python} >> tree; true")
    show = "echo $CUDA_VISIBLE_DEVICES >> given; "
    nested = client.submit(["sh", "-c", show + "echo $$ >> tree; sh inner.sh; true"], **options)
    tree = pids_in(site.folder / "tree", 3)
    client.submit(["sh", "-c", show + "sleep 600"], array="1-2", **options)
    left = f"for pid in {' '.join(map(str, tree))}; do [ -e /proc/$pid ] && echo $pid; done"
    fourth = client.submit(["sh", "-c", f"{left}; echo $CUDA_VISIBLE_DEVICES"], **options)
    eventually(lambda: (site.folder / "given").read_text().count("\n") == 3)
    given = (site.folder / "given").read_text().split()
    assert (sorted(given), client.job(fourth).state) == (["GPU-0", "GPU-1", "GPU-3"], "waiting")
    assert f"process {os.getpid()} ({psutil.Process().name()}" in site.cli("machines").stdout
    assert client.machines()[0].gpu_model == "a100"

    client.cancel(nested)
    assert site.output(fourth, follow=True).decode() == f"{given[0]}\n"
    pair = client.submit(["true"], **options | {"gpu": 2})
    assert client.job(pair).state == "waiting"
    busy.write_text("")
    assert client.wait(pair, timeout=PATIENCE)[0].state == "done"
