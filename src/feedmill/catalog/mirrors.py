"""Downloading a file from whichever mirror delivers it."""

import os
import re
import time
from collections.abc import Callable

from feedmill.catalog.cached_splits import PARTIAL
from feedmill.catalog.named_datasets import Download, NamedDataset
from feedmill.catalog.partial import PartialDownload
from feedmill.storage import retries
from feedmill.storage.progress import printable, progress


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
        self._dataset = dataset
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
        partial, shown = PartialDownload(self._dataset, download, path + PARTIAL), 0
        with progress(f"Downloading {download.name}", download.size) as advance:

            def show(size: int) -> None:
                nonlocal shown
                advance(size - shown)
                shown = size

            if not (partial.is_verified() or self._try_in_turn(partial, show)):
                return False
        os.replace(partial.path, path)
        return True

    def _try_in_turn(self, partial: PartialDownload, show: Callable[[int], None]) -> bool:
        untried = list(self._bases)
        postponed: dict[str, float] = {}  # The bytes per second that each gave.
        while untried or postponed:
            is_patient = not untried or (len(untried) == 1 and not postponed)
            base = untried.pop(0) if untried else max(postponed, key=postponed.__getitem__)
            postponed.pop(base, None)
            began, before = time.monotonic(), partial.size
            outcome = self._try(f"{base}/{partial.download.name}", partial, is_patient, show)
            if outcome == "done":
                self._bases.sort(key=lambda other: other != base)  # First for the next file.
                return True
            if outcome == "postpone":
                postponed[base] = (partial.size - before) / (time.monotonic() - began + 1e-3)
        return False

    def _try(
        self, url: str, partial: PartialDownload, is_patient: bool, show: Callable[[int], None]
    ) -> str:
        """Request a file until it is "done", or its mirror is to "postpone" or "abandon"."""
        from feedmill.catalog.transfer import Transfer, TransferError

        transfer, policy = Transfer(url, partial, show), retries.Retries(partial.size)
        while True:
            try:
                transfer.attempt(is_patient)
                return "done"
            except TransferError as failure:
                self._failures.setdefault(url, []).append(str(failure))
                verdict, asked = failure.verdict, failure.seconds_asked
            if verdict == "abandon":
                return verdict
            if not is_patient and (verdict == "postpone" or asked > retries.LONGEST_PAUSE_SECONDS):
                return "postpone"
            if not policy.wait(asked, partial.size):
                return "abandon"
