"""The dashboard's pages on a server with 100,000 waiting and a million finished jobs."""

import multiprocessing
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.figures import ROUNDS, Figure, interleaved, ratios, timed
from benchmarks.service import FINISHED, WAITING, prepare

SMALL = 200, 200
REPEATS, OPEN_PAGES, SPELL = 15, 20, 12
PAGES = {
    "Cluster": "/",
    "Jobs": "/jobs",
    "Jobs of one user": "/jobs?user=user3",
    "Ended jobs": "/jobs?state=ended",
    "A waiting job": "/job?id={}",
    "Timeline": "/timeline",
    "Teams": "/teams",
    "Market": "/market",
}
OVER_ALL_JOBS = {
    "Waiting jobs, sorted by name": "/jobs?sort=name",
    "A search of all jobs that finds none": "/jobs?state=all&search=absent",
}


def milliseconds(*series):
    return " against ".join(f"{1000 * statistics.median(each):,.0f} ms" for each in series)


def keep_open(site, paths):
    """Each page asks again when a browser would."""

    def page(path, delay):
        before = 0
        with site.http() as http:
            while True:
                time.sleep(delay)
                took = float(http.get(path).raise_for_status().headers["evenhand-milliseconds"])
                delay, before = max(5, min(took / 5, before / 5, 60)), took

    for number in range(OPEN_PAGES):
        arguments = paths[number % len(paths)], 5 * number / OPEN_PAGES
        threading.Thread(target=page, args=arguments, daemon=True).start()
    threading.Event().wait()


@contextmanager
def open_pages(site, paths):
    browser = multiprocessing.get_context("fork").Process(target=keep_open, args=(site, paths))
    browser.start()
    try:
        # A page finds its pace with its second answer.
        time.sleep(11)
        yield
    finally:
        browser.kill()
        browser.join()


def mean_submit(site):
    times, end = [], time.monotonic() + SPELL
    while time.monotonic() < end:
        times.append(timed(lambda: site.cli("submit", "true").check_returncode()))
    return statistics.mean(times)


def figures():
    with tempfile.TemporaryDirectory() as folder:
        sizes = {"large": (WAITING, FINISHED), "small": SMALL}
        sites = {name: prepare(Path(folder, name), *size)[0] for name, size in sizes.items()}
        try:
            last = {name: site.client.submit(["true"]) for name, site in sites.items()}
            for work, path in (PAGES | OVER_ALL_JOBS).items():
                with sites["large"].http() as large, sites["small"].http() as small:
                    asks = {
                        name: partial(
                            timed,
                            lambda h, p: h.get(p).raise_for_status(),
                            http,
                            path.format(last[name]),
                        )
                        for name, http in (("large", large), ("small", small))
                    }
                    pair = interleaved(REPEATS, **asks).values()
                yield Figure(work, ratios(*pair), "× the small one", 3, beside=milliseconds(*pair))
            paths = [path.format(last["large"]) for path in PAGES.values()]

            def beside_pages():
                with open_pages(sites["large"], paths):
                    return mean_submit(sites["large"])

            alone = partial(mean_submit, sites["large"])
            pair = interleaved(ROUNDS, beside=beside_pages, alone=alone).values()
            work = f"`submit` beside {OPEN_PAGES} open pages"
            yield Figure(work, ratios(*pair), "× with none", 1.2, beside=milliseconds(*pair))
        finally:
            for site in sites.values():
                site.client.drain("box")
                site.close()
