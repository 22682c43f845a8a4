"""Embedding models, loaded by name from Hugging Face. Every embedding has unit length."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np
import numpy.typing as npt
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

Matrix = npt.NDArray[np.float32]
Tokens = npt.NDArray[np.int64]

MINILM = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 128
TOKENS_PER_BATCH = 1024


def normalize_in_place(rows: Matrix) -> Matrix:
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows


def tokenize_texts(model: str, texts: Sequence[str], special_tokens: bool) -> list[list[int]]:
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    batch_size = 50_000
    return [
        encoding.ids
        for start in range(0, len(texts), batch_size)
        for encoding in tokenizer.encode_batch(
            list(texts[start : start + batch_size]), False, special_tokens
        )
    ]


def _embed_with_mean_pooling(
    model: str, texts: Sequence[str], forward: Callable[[Tokens], Matrix]
) -> Matrix:
    """Returns the normalized mean of the token embeddings that `forward` computes for each text.

    Each batch contains texts of equal token count, so no padding is needed.
    """
    tokens = tokenize_texts(model, texts, special_tokens=True)
    lengths = np.array([len(row) for row in tokens])
    order, pooled = [], []
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        batch_size = TOKENS_PER_BATCH // length
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            order.append(batch)
            pooled.append(forward(np.array([tokens[row] for row in batch])).mean(axis=1))
    return normalize_in_place(np.concatenate(pooled)[np.argsort(np.concatenate(order))])


def embed_with_onnx(model: str, texts: Sequence[str]) -> Matrix:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Disable spin-waiting, so that idle threads leave the CPU to other processes.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(hf_hub_download(model, "onnx/model.onnx"), options)

    def forward(ids: Tokens) -> Matrix:
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        return np.asarray(session.run(None, inputs)[0])

    return _embed_with_mean_pooling(model, texts, forward)


def embed_with_torch(model: str, texts: Sequence[str]) -> Matrix:
    import torch
    import transformers

    network = transformers.AutoModel.from_pretrained(model).eval()

    def forward(ids: Tokens) -> Matrix:
        with torch.inference_mode():
            return np.asarray(network(input_ids=torch.from_numpy(ids)).last_hidden_state)

    return _embed_with_mean_pooling(model, texts, forward)


def count_tokens(tokens: Sequence[Sequence[int]]) -> Tokens:
    """Returns the number of occurrences in `tokens` of each token id, up to the largest."""
    return np.bincount(np.fromiter(chain.from_iterable(tokens), np.int64))


def embed_with_token_table(
    model: str, tokens: Sequence[list[int]], corpus_token_counts: Tokens
) -> Matrix:
    """Returns weighted means of the model's input token embeddings, with no transformer layer.

    The weights are the smooth inverse frequency weights of Arora, Liang and Ma, which reduce the
    contribution of the tokens that are frequent in `corpus_token_counts`.
    """
    from safetensors import safe_open

    with safe_open(hf_hub_download(model, "model.safetensors"), "np") as weights:
        table = weights.get_tensor("embeddings.word_embeddings.weight")
    counts = np.pad(corpus_token_counts, (0, len(table) - len(corpus_token_counts)))
    smoothing = 1e-3
    table = table * (smoothing / (smoothing + counts / counts.sum()))[:, None].astype(np.float32)
    pooled = np.empty((len(tokens), table.shape[1]), np.float32)
    for row, ids in enumerate(tokens):
        pooled[row] = table[ids].sum(axis=0)
    return normalize_in_place(pooled)
