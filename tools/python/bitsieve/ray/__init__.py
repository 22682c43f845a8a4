"""One database over many machines, on Ray. It requires `pip install bitsieve[ray]`.

with ShardedDatabase.open("/data/news.db", dim=768, shards=8) as db:
    db.upsert(ids, vectors, documents=texts)
    hits = db.search(query, k=10)
"""

from bitsieve._extras import require_extra

with require_extra("ray"):
    from bitsieve.ray._database import ShardedDatabase
    from bitsieve.ray._fleet import ShardDown
    from bitsieve.ray._resharding import Resharded

__all__ = ["Resharded", "ShardDown", "ShardedDatabase"]
