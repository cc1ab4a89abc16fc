"""Downloading a file from whichever mirror delivers it."""

import os
import random
import re
import time
from collections.abc import Callable

from feedmill.catalog.cached_splits import PARTIAL
from feedmill.catalog.named_datasets import Download, NamedDataset
from feedmill.storage.files import LocalFile
from feedmill.storage.progress import printable, progress

TRIES = 4  # Requests in a row that bring a file no further, before its mirror is given up.
FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30.0


def is_offline() -> bool:
    return os.environ.get("FEEDMILL_OFFLINE", "").lower() not in ("", "0", "false", "no")


def without_credentials(text: str) -> str:
    return re.sub(r"[^/\s]*@", "", text)


def base_urls(dataset: NamedDataset) -> list[str]:
    """Where the dataset's downloads are served, in the order to try."""
    chosen = [base.strip().rstrip("/") for base in os.environ.get("FEEDMILL_MIRROR", "").split(",")]
    folders = dict.fromkeys([dataset.name, dataset.family.name])
    urls = [f"{base}/{folder}" for base in chosen if base for folder in folders]
    return urls or list(dataset.family.mirrors)


class Mirrors:
    """A dataset's mirrors, and the record of what went wrong with them."""

    def __init__(self, dataset: NamedDataset) -> None:
        self._bases = base_urls(dataset)
        self._failures: dict[str, list[str]] = {}

    def attempts(self) -> list[str]:
        """A line for each address and way of failing."""
        lines = []
        for url, reasons in self._failures.items():
            for reason in dict.fromkeys(reasons):
                times = f", {reasons.count(reason)} times" if reasons.count(reason) > 1 else ""
                lines.append(printable(without_credentials(f"{url}: {reason}{times}")))
        return lines

    def fetch(self, download: Download, path: str) -> bool:
        """Put the verified file at `path`, if any mirror has it. The caller holds the lock."""
        partial, shown = path + PARTIAL, 0
        with progress(f"Downloading {download.name}", download.size) as advance:

            def show(size: int) -> None:
                nonlocal shown
                advance(size - shown)
                shown = size

            is_complete = os.path.isfile(partial) and download.matches(LocalFile(partial))
            if not (is_complete or self._try_in_turn(download, partial, show)):
                return False
        os.replace(partial, path)
        return True

    def _try_in_turn(self, download: Download, partial: str, show: Callable[[int], None]) -> bool:
        from feedmill.catalog.transfer import size_of

        untried = list(self._bases)
        postponed: dict[str, float] = {}  # The bytes per second that each gave.
        while untried or postponed:
            is_patient = not untried or (len(untried) == 1 and not postponed)
            base = untried.pop(0) if untried else max(postponed, key=postponed.__getitem__)
            postponed.pop(base, None)
            began, before = time.monotonic(), size_of(partial)
            outcome = self._try(f"{base}/{download.name}", download, partial, is_patient, show)
            if outcome == "done":
                self._bases.sort(key=lambda other: other != base)  # First for the next file.
                return True
            if outcome == "postpone":
                postponed[base] = (size_of(partial) - before) / (time.monotonic() - began + 1e-3)
        return False

    def _try(
        self,
        url: str,
        download: Download,
        partial: str,
        is_patient: bool,
        show: Callable[[int], None],
    ) -> str:
        """Request a file until it is "done", or its mirror is to "postpone" or "abandon"."""
        from feedmill.catalog.transfer import TransferError, size_of, transfer

        furthest, fruitless = size_of(partial), 0
        while True:
            try:
                transfer(url, download, partial, is_patient, show)
                return "done"
            except TransferError as failure:
                self._failures.setdefault(url, []).append(str(failure))
                verdict, asked = failure.verdict, failure.wait
            if verdict == "abandon":
                return verdict
            if not is_patient and (verdict == "postpone" or asked > _LONGEST_PAUSE_SECONDS):
                return "postpone"
            fruitless = 0 if size_of(partial) > furthest else fruitless + 1
            furthest = max(furthest, size_of(partial))
            if fruitless == TRIES:
                return "abandon"
            # Jitter keeps machines that failed together from returning together. It is the
            # system's, since drawing from `random` would disturb a seeded program.
            pause = FIRST_PAUSE_SECONDS * 2**fruitless * random.SystemRandom().uniform(0.4, 0.6)
            time.sleep(min(max(pause, asked), _LONGEST_PAUSE_SECONDS))
