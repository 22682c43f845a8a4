"""An embedded vector database.

with bitsieve.open("news.db", dim=768) as db:
    db.upsert(ids, vectors, documents=texts)
    hits = db.search(query, k=10)
"""

from bitsieve._core import __version__
from bitsieve._database import Database
from bitsieve._errors import (
    Cancelled,
    Corruption,
    Error,
    InternalError,
    InvalidArgument,
    IoError,
    Locked,
    NotFound,
    StaleHandle,
    UnsupportedVersion,
)
from bitsieve._extras import MissingExtra
from bitsieve._migration import Migration, Pending, PendingRow
from bitsieve._open import open, read_settings, repair
from bitsieve._progress import Progress
from bitsieve._results import Hit, Hits, Record
from bitsieve._sizing import plan

__all__ = [
    "Cancelled",
    "Corruption",
    "Database",
    "Error",
    "Hit",
    "Hits",
    "InternalError",
    "InvalidArgument",
    "IoError",
    "Locked",
    "Migration",
    "MissingExtra",
    "NotFound",
    "Pending",
    "PendingRow",
    "Progress",
    "Record",
    "StaleHandle",
    "UnsupportedVersion",
    "__version__",
    "open",
    "plan",
    "read_settings",
    "repair",
]
