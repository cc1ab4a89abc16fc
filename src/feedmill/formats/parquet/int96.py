"""INT96 timestamps, which Spark and Impala write: a Julian day, and nanoseconds within it.

pyarrow gives them as int64 nanoseconds, which wrap around outside the years 1677 to 2262 without
a word, and 9999-12-31 is a common value. So they are read a second time, as seconds.
"""

import numpy as np
import pyarrow as pa

from feedmill.core.arrow.leaves import Leaf
from feedmill.core.arrow.to_columns import unnested
from feedmill.errors import SchemaError, remedied_by

_NANO = 10**9
_MOST_SECONDS = 2**63 // _NANO - 1
_SPARKS_MOST_SECONDS = 2**63 // 10**6
# Near the end of Spark's range its day and nanoseconds overflow, and pyarrow reads both unsigned.
_UNSIGNED_EXCESS = 2**32 * 86_400 * _NANO + 2**64


def unwrapped(nanoseconds: pa.Array, seconds: pa.Array, leaf: Leaf) -> pa.Array:
    """The same array if its times are right, and otherwise the right times as text."""
    coarse = unnested(seconds, leaf)[1]
    if coarse.type != pa.timestamp("s", coarse.type.tz):
        return nanoseconds
    whole = coarse.cast(pa.int64()).fill_null(0).to_numpy().copy()
    if np.abs(whole).max(initial=0) <= _MOST_SECONDS:
        return nanoseconds
    if leaf.sides or len(leaf.names) > 1:
        message = (
            f"column {leaf.name!r} has INT96 times outside the years 1677 to 2262, which cannot "
            "be read inside a list or a struct. Leave it out with columns=."
        )
        raise remedied_by(SchemaError(message), "columns")
    fractions = nanoseconds.cast(pa.int64()).fill_null(0).to_numpy() - whole * _NANO
    for row in np.flatnonzero(whole > _SPARKS_MOST_SECONDS).tolist():
        micro = (int(whole[row]) * _NANO + int(fractions[row]) - _UNSIGNED_EXCESS) // 1000
        whole[row], fractions[row] = divmod(((micro + 2**63) % 2**64 - 2**63) * 1000, _NANO)
    zone = "Z" if nanoseconds.type.tz else ""
    pairs = zip(np.datetime_as_string(whole.view("M8[s]")), fractions.tolist(), strict=True)
    texts = [f"{time}.{fraction:09}{zone}" for time, fraction in pairs]
    return pa.array(texts, pa.string(), mask=np.asarray(nanoseconds.is_null()))
