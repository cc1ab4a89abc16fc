"""Making threads meet."""

import threading
from concurrent.futures import ThreadPoolExecutor


def race(function, threads=8):
    """The results of `function(number)` on threads that start at the same moment."""
    start = threading.Barrier(threads)

    def run(number):
        start.wait()
        return function(number)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(run, range(threads)))
