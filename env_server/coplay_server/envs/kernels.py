"""Compiles kernels, and gives each copy a random stream of its own."""

import functools
import hashlib
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
import numpy as np

from coplay.tensors import Array

F = TypeVar("F", bound=Callable[..., Any])

_config: Any = numba.config


@functools.cache
def _digest(folder: Path, pattern: str) -> str:
    paths = [Path(__file__), *sorted(folder.glob(pattern))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


FINGERPRINT = "/".join(
    [
        _digest(Path(__file__).parent, "**/*.py"),
        f"numba-{numba.__version__}",
        platform.system().lower(),
        "".join(platform.libc_ver()),
        _config.CPU_NAME or llvmlite.binding.get_host_cpu_name(),
    ]
)


def kernel(function: F, **settings: Any) -> F:
    """Compiles on first use, without the GIL and without fastmath.

    Numba's cache notices neither edits to a kernel imported from another file, nor a change of
    bounds checking. So each state of the kernel's folder and this file gets a cache of its own.
    """
    folder = Path(function.__code__.co_filename).parent
    usual = _config.CACHE_DIR
    name = f"kernels-{_digest(folder, '*.py')}{'-checked' if _config.BOUNDSCHECK else ''}"
    _config.CACHE_DIR = str(Path(usual or folder / "__pycache__", name))
    try:
        compiler = numba.njit(cache=True, nogil=True, error_model="numpy", **settings)
        return cast(F, compiler(function))
    finally:
        _config.CACHE_DIR = usual


def inlined(function: F) -> F:
    """A kernel that becomes part of those that call it. It cannot make or return an array.

    Without numba's runtime it counts no references, so that passing it arrays costs nothing.
    """
    return kernel(function, forceinline=True, _nrt=False)


unsigned: Callable[[int], Any] = np.uintp
"""For an index in an inner loop: numba checks each signed one for counting from the end."""

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _mix(z: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def seed_streams(rng: Array, rows: Array, seed: np.uint64, first_index: int) -> None:
    """Starts each row's stream at a hash of the seed and the copy's index."""
    for row in rows:
        rng[row] = _mix(_mix(seed + _GOLDEN) + _GOLDEN * np.uint64(first_index + row + 1))


@inlined
def uniform(rng: Array, row: int, low: float, high: float) -> float:
    """The next number of a copy's SplitMix64 stream, scaled to [low, high)."""
    rng[row] += _GOLDEN
    return low + (high - low) * (float(_mix(rng[row]) >> np.uint64(11)) * 2.0**-53)
