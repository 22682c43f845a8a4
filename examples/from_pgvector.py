"""Streams a pgvector table into a database. Requires: pip install 'bitsieve[arrow]'

psql -c "COPY (SELECT id, embedding, content, metadata FROM items WHERE embedding IS NOT NULL)
         TO STDOUT (FORMAT csv, HEADER)" | python examples/from_pgvector.py items.db 768
"""

import sys

import pyarrow as pa
from pyarrow import csv

import bitsieve

COLUMN_TYPES = {
    "id": pa.int64(),
    "embedding": pa.string(),
    "content": pa.string(),
    "metadata": pa.string(),
}


def main(path: str, dim: str) -> None:
    rows = csv.open_csv(
        sys.stdin.buffer,
        parse_options=csv.ParseOptions(newlines_in_values=True),
        # COPY writes NULL as an unquoted empty field, and an empty string as "".
        convert_options=csv.ConvertOptions(
            column_types=COLUMN_TYPES,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    # pgvector's <=> is "cosine", <#> is "dot", and <-> is "l2".
    with bitsieve.open(path, dim=int(dim), metric="cosine") as db:
        print(f"{db.upsert_table(rows)} rows")


if __name__ == "__main__":
    main(*sys.argv[1:])
