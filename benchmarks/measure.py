"""Timing a function in a process of its own."""

import contextlib
import io
import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_gb: float


@contextlib.contextmanager
def on_cores(count):
    """Processes that start within keep to them."""
    every = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(every)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, every)


def measure(work, *arguments, warm_up=None):
    """`warm_up` is the arguments of an untimed first call, which pays for the imports."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_timed, work, arguments, warm_up).result()


def _timed(work, arguments, warm_up):
    if warm_up is not None:
        work(*warm_up)
    wall, cpu = time.perf_counter(), time.process_time()
    work(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return Usage(time.perf_counter() - wall, time.process_time() - cpu, peak)


def flora(*arguments):
    from flora_assets.cli.app import app

    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        status = app(list(map(str, arguments)), standalone_mode=False)
    assert not status, out.getvalue()


def report(what, value, target):
    print(f"{what:66}{value:>32}   {target and f'target: {target}'}", flush=True)
