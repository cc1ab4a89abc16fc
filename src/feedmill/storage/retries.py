"""The one policy for repeating a request, for downloads and for remote reads."""

import random
import re
import time

ATTEMPTS = 6  # Requests in a row that bring nothing, before giving up.
FIRST_PAUSE_SECONDS = 0.25  # Each later pause is twice as long.
LONGEST_PAUSE_SECONDS = 60.0  # Whatever Retry-After asks for.


def is_transient(status: int) -> bool:
    """Whether the same request may get a better HTTP status later."""
    return status in (408, 429) or (status >= 500 and status not in (501, 505))


def seconds_asked(retry_after: str | None, date: str | None) -> float:
    """The pause that a reply asks for, from its headers Retry-After and Date."""
    if not retry_after:
        return 0.0
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    # By the server's own clock if it tells it, since this machine's may differ.
    return max(0.0, (_timestamp(retry_after) or 0) - (_timestamp(date or "") or time.time()))


def _timestamp(date: str) -> float | None:
    import email.utils

    try:
        parsed = email.utils.parsedate_tz(date)
        return None if parsed is None else email.utils.mktime_tz((*parsed[:9], parsed[9] or 0))
    except (ValueError, OverflowError):
        return None


class Retries:
    """The failures of one transfer. `received` is how many of its bytes are here already."""

    def __init__(self, received: int = 0) -> None:
        self._furthest = received
        self.failures = 0  # Since the transfer last got further.

    def wait(self, asked_seconds: float = 0.0, received: int = 0) -> bool:
        """Pause after a failure, and say whether to try again."""
        self.failures = 0 if received > self._furthest else self.failures + 1
        self._furthest = max(self._furthest, received)
        if self.failures == ATTEMPTS:
            return False
        # Jitter keeps machines that failed together from returning together. It is the system's,
        # since drawing from `random` would disturb a seeded program.
        jitter = random.SystemRandom().uniform(0.6, 1)
        pause = FIRST_PAUSE_SECONDS * 2 ** (self.failures - 1) * jitter if self.failures else 0
        time.sleep(min(max(pause, asked_seconds), LONGEST_PAUSE_SECONDS))
        return True
