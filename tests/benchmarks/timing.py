"""The timing loop. The peer worker shares it, so it uses only the standard library and Python 3.13 syntax."""

import time

_MAX_RUN_COUNT = 300
_MAX_COMPILE_SECONDS = 6


def time_once(call):
    """Return the duration of `call()` in seconds, and its value."""
    start_time = time.perf_counter()
    value = call()
    return time.perf_counter() - start_time, value


def find_best_time(call, first_seconds, budget_seconds):
    """Repeat `call` for `budget_seconds`, at least once, and return its minimum duration in seconds.

    `first_seconds` is the duration of the warm-up run. If that is too long to be explained by compilation, it is
    returned and `call` is not repeated.
    """
    if first_seconds >= max(10 * budget_seconds, _MAX_COMPILE_SECONDS):
        return first_seconds
    durations = [time_once(call)[0]]
    while sum(durations) < budget_seconds and len(durations) < _MAX_RUN_COUNT:
        durations.append(time_once(call)[0])
    return min(first_seconds, *durations)
