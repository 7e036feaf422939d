"""A Tobit fit to 50 million rows of Parquet: peak memory, and the effect of losing a worker."""

import os
import signal
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from dask.distributed import Client, LocalCluster

import truncstats as ts
from benchmarks.harness import Table, options

TRUTH = [0.5, 0.3, -0.3, 1, -0.5, 0.25, 0, 1]


def write(folder: Path, n_parts: int, size: int, rng: np.random.Generator) -> None:
    for k in range(n_parts):
        frame = pd.DataFrame(rng.standard_normal((size, 4), dtype=np.float32), columns=list("abcd"))
        group = rng.integers(3, size=size)
        latent = TRUTH[0] + np.array([0, *TRUTH[1:3]])[group] + frame @ TRUTH[3:7]
        frame["y"] = (latent + rng.standard_normal(size)).clip(lower=0)
        frame.assign(g=group.astype(np.int8)).to_parquet(folder / f"{k:04}.parquet")


def measured(folder: Path, interrupt: Any = None) -> tuple[Any, float, float]:
    """The fit, its seconds, and the peak memory of this process and its workers together."""
    me, done, peak = psutil.Process(), threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.05):
            try:
                peak.append(sum(p.memory_info().rss for p in [me, *me.children(recursive=True)]))
            except psutil.NoSuchProcess:
                continue

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    model = ts.Tobit.from_formula("y ~ C(g) + a + b + c + d", dd.read_parquet(folder), left=0)
    if interrupt:
        threading.Timer((time.perf_counter() - start) / 2, interrupt).start()
    fit = model.fit(cov_type="HC0")
    done.set()
    return fit, time.perf_counter() - start, max(peak) / 1e9


def main() -> None:
    args = options(__doc__, runs=1)
    n_parts, size = (4, 500) if args.smoke else (100, 500_000)
    table = Table(
        *(f"{n_parts * size:,} rows", "Seconds", "Peak memory, GB", "Largest error, SEs"),
        "Largest relative change",
    )

    def show(name: str, fit: Any, seconds: float, memory: float) -> None:
        change = max(
            (getattr(fit, a) / getattr(first, a) - 1).abs().max() for a in ("params", "bse")
        )
        table.row(name, seconds, memory, ((fit.params - TRUTH) / fit.bse).abs().max(), change)

    with tempfile.TemporaryDirectory() as name:
        write(folder := Path(name), n_parts, size, np.random.default_rng(args.seed))
        first, *cost = measured(folder)
        show("Local scheduler", first, *cost)
        if args.smoke:
            return
        cluster = LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        )
        with cluster, Client(cluster) as client:
            victim = next(iter(client.run(os.getpid).values()))
            show(
                "Two workers, one killed",
                *measured(folder, lambda: os.kill(victim, signal.SIGKILL)),
            )
            if victim in client.run(os.getpid).values():
                raise RuntimeError("The worker outlived the fit, so nothing was shown.")


if __name__ == "__main__":
    main()
