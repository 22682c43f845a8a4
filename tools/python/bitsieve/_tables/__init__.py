"""Arrow tables, pandas frames and Parquet files. The package is imported on first use."""

from bitsieve._extras import require_extra

with require_extra("arrow"):
    import pyarrow  # noqa: F401
