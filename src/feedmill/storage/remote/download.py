"""A copy in the cache, for a file whose server sends no ranges."""

from feedmill.storage.cache import CacheEntry
from feedmill.storage.drafts import Draft, Sink
from feedmill.storage.files import File, LocalFile, changed_error
from feedmill.storage.progress import progress
from feedmill.storage.remote.store import ReplacedError, Stat, Store
from feedmill.storage.remote.web import Web


def downloaded(file: File, store: Store, key: str, stat: Stat) -> LocalFile:
    assert isinstance(store, Web)

    def attempt(draft: Draft) -> None:
        total = stat.size if stat.size >= 0 else None
        with Sink(draft) as sink, progress(f"Downloading {file.name}", total) as advance:

            def write(piece: bytes) -> None:
                sink.write(piece)
                advance(len(piece))

            store.download(key, stat, write)
            sink.finish()

    try:
        entry = CacheEntry([file], "download", version=2)
        return entry.file(lambda draft: store.call(key, lambda: attempt(draft)))
    except ReplacedError:
        raise changed_error(file) from None
