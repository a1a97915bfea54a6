"""The README's picture: a real server and browser, with a made-up lab whose jobs only sleep."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from experiments.results import DOCS
from tests.live import Site

MACHINES = """machine,cpu,memory,gpu,gpu_model
atlas,32,256G,4,a100
birch,32,256G,4,a100
cedar,16,128G,2,rtx4090
"""
CONFIG = """
cgroups = false
gpus.isolate = false
market = {}
teams.vision = { weight = 2, members = ["ana", "ben", "eve"] }
teams.speech = { members = ["cy", "dee", "fay"] }
"""
# Each job's user, name, GPUs, time limit and machine.
JOBS = (
    ("ana", "finetune", 2, "3h", "atlas"),
    ("cy", "decode", 1, "50m", "atlas"),
    ("ben", "pretrain", 4, "9h", "birch"),
    ("fay", "notebook", 0.5, "2h", "cedar"),
    ("dee", "train-asr", 4, "6h", ""),
    ("eve", "ablation", 1, "8h", "atlas"),
)
FAILS = "echo 'step 1200  loss 0.41'; echo 'ValueError: shard 7 is missing' >&2; exit 3"


@contextmanager
def lab():
    """The site, and the address of its dashboard."""
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder)).serve(MACHINES, CONFIG)
        relay = site.popen("dashboard", "--write", stdout=subprocess.PIPE)
        try:
            site.finish(["sh", "-c", FAILS], user="ana", name="evaluate", gpu=1)
            for user, name, gpus, limit, machine in JOBS:
                sizes = {"gpu": gpus, "cpu": max(6 * gpus, 2), "memory": f"{48 * gpus:.0f}G"}
                options = {
                    "user": user,
                    "name": name,
                    "time_limit": limit,
                    "only_on": machine.split(),
                }
                site.client.submit(["sleep", "600"], **sizes, **options)
            yield site, relay.stdout.readline().strip()
        finally:
            relay.terminate()
            relay.communicate()
            site.close()


def main():
    with lab() as (_, address), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(address)
        page.locator("footer").wait_for()
        page.screenshot(path=DOCS / "figures" / "dashboard.png", full_page=True)
