"""Timing a call in R, if Rscript is on the PATH."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np


def r_seconds(matrix: np.ndarray, setup: str, call: str) -> float:
    """Seconds that `call` takes on the matrix `X`; NaN without R. Loading is not timed."""
    if not (rscript := shutil.which("Rscript")):
        return np.nan
    with tempfile.TemporaryDirectory() as folder:
        matrix.tofile(Path(folder, "x.bin"))
        script = (
            f"X <- matrix(readBin('x.bin', 'double', {matrix.size}), ncol={matrix.shape[1]}, "
            f"byrow=TRUE); suppressMessages({{{setup}}}); cat(system.time({call})[['elapsed']])"
        )
        done = subprocess.run([rscript, "-e", script], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return float(done.stdout.split()[-1])
