"""Several replays on the available cores."""

from collections.abc import Sequence
from concurrent.futures import as_completed

import loky

from evenhand.replay.driver import Progress, Replayed, replay
from evenhand.replay.setup import Setup

# Fewer tasks than this, over all runs, are replayed in the time that a worker takes to start.
_WORTH_A_WORKER = 100_000


def replay_all(setups: Sequence[Setup], progress: Progress | None = None) -> list[Replayed]:
    workers = min(len(setups), loky.cpu_count())
    report = progress or (lambda done, total: None)
    if workers == 1 or sum(setup.workload.tasks.height for setup in setups) < _WORTH_A_WORKER:
        results = []
        for setup in setups:
            results.append(replay(setup))
            report(len(results), len(setups))
        return results
    # Unlike multiprocessing, loky takes scores defined in a script or a notebook, and does not run
    # the caller's script again in each worker.
    pool = loky.ProcessPoolExecutor(workers)
    try:
        futures = [pool.submit(replay, setup) for setup in setups]
        for done, future in enumerate(as_completed(futures), start=1):
            future.result()
            report(done, len(setups))
        return [future.result() for future in futures]
    finally:
        pool.shutdown(kill_workers=True)
