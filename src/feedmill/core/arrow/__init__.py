"""The one conversion between Arrow and batches. docs/parquet-and-arrow.md lists the types.

These modules import pyarrow, so the rest of the package imports them only when they are needed.
"""
