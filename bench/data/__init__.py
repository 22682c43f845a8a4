"""Real embeddings with held-out queries and exact ground truth."""
