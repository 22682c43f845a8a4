"""Prompts, similarities and directories of sentence-transformers models that are built here."""

import shutil

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer, models
from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.models import WordLevel

import bitsieve

WORDS = ["?", "query", "passage", *(f"w{n}" for n in range(60))]
TEXTS = [f"w{n} w{n + 1} w{n * 7 % 60}" for n in range(40)]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_model(directory, seed=0, **configuration):
    tokenizer = Tokenizer(WordLevel({word: n for n, word in enumerate(WORDS)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    weights = np.random.default_rng(seed).normal(size=(len(WORDS), 64)).astype(np.float32)
    model = SentenceTransformer(
        modules=[models.StaticEmbedding(tokenizer, weights)], **configuration
    )
    model.save(directory, create_model_card=False)
    return model


def read_vectors(db, ids):
    return pytest.approx(np.array([row.vector for row in db.get(ids)]), abs=1e-5)


@pytest.mark.parametrize("prompt_name", ["document", "passage", "corpus"])
def test_add_texts_uses_the_document_prompt(prompt_name):
    model = save_model("model", prompts={"query": "query ", prompt_name: "passage "})
    expected = model.encode([f"passage {text}" for text in TEXTS])
    for path, embedder in (("named", "model"), ("object", model)):
        for _ in range(2):
            with bitsieve.open(path, embedder=embedder) as db:
                assert expected == read_vectors(db, db.add_texts(TEXTS))


def test_database_without_the_prompt_stays_consistent_until_a_migration(tmp_path):
    model, name = save_model("model", prompts={"passage": "passage "}), str(tmp_path / "model")
    with bitsieve.open("db", dim=64, model=name) as db:
        db.insert_rows(model.encode(TEXTS), TEXTS)
        assert model.encode(["w3"]) == read_vectors(db, db.add_texts(["w3"]))
        migration = db.migrate(64, name)
        migration.backfill()
        migration.commit()
    with bitsieve.open("db") as db:
        assert model.encode(["passage w3"] * 2) == read_vectors(db, [40, *db.add_texts(["w3"])])


def test_migration_that_began_without_the_prompt_resumes_without_it():
    model = save_model("model", prompts={"passage": "passage "})
    with bitsieve.open("db", dim=2) as db:
        db.insert_rows(np.ones((40, 2)), TEXTS)
        migration = db.migrate(64, "model")
        batch = migration.pending(20)
        migration.put(batch, model.encode(batch.documents))
        migration = db.migrate(64, "model")
        migration.backfill()
        migration.commit()
        db.add_texts(["w3"])
        assert model.encode([*TEXTS, "w3"]) == read_vectors(db, range(41))


@pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean"])
def test_search_text_ranks_by_the_declared_similarity(similarity):
    model = save_model("model", similarity_fn_name=similarity)
    scores = model.similarity(model.encode(["w5 w9"]), model.encode(TEXTS))[0].numpy()
    expected = pytest.approx(np.abs(np.sort(scores)[::-1][:3]), abs=1e-3)
    with bitsieve.open("created", embedder="model") as db:
        db.add_texts(TEXTS)
        assert db.search_text("w5 w9", 3).scores == expected
    for path, arguments in (("named", {"model": "model"}), ("object", {"embedder": model})):
        with bitsieve.open(path, dim=2, metric="l2") as db:
            db.insert_rows(np.ones((40, 2)), TEXTS)
            migration = db.migrate(64, **arguments)
            migration.backfill()
            migration.commit()
            assert db.search_text("w5 w9", 3).scores == expected


def test_metric_overrides_an_unsupported_similarity(tmp_path):
    save_model("model", similarity_fn_name="manhattan")
    with pytest.raises(bitsieve.InvalidArgument, match="manhattan"):
        bitsieve.open("db", embedder="model")
    assert not (tmp_path / "db").exists()
    with bitsieve.open("db", embedder="model", metric="l2") as db:
        assert db.get_settings()["metric"] == "l2"


@pytest.mark.parametrize("is_stored_relative", [False, True])
def test_model_directory_is_found_from_another_directory(tmp_path, monkeypatch, is_stored_relative):
    if is_stored_relative:  # A name is stored as given while no such directory exists.
        bitsieve.open("db", dim=64, model="model").close()
    save_model("model")
    with bitsieve.open("db", embedder="model") as db:
        db.add_texts(TEXTS)
        assert db.get_settings()["model"] == (
            "model" if is_stored_relative else str(tmp_path / "model")
        )
    (tmp_path / "other").mkdir()
    monkeypatch.chdir("other")
    with bitsieve.open("../db") as db:
        assert db.search_text(TEXTS[7], 1).ids == [7]
    save_model("model", seed=1)
    with (
        bitsieve.open("../db", embedder="model") as db,
        pytest.raises(bitsieve.InvalidArgument, match="cannot be verified"),
    ):
        db.add_texts(["w1"])


def test_moved_project_opens_with_the_same_relative_names(monkeypatch):
    save_model("before/model")
    with bitsieve.open("before/db", embedder="before/model") as db:
        db.add_texts(TEXTS)
    monkeypatch.chdir(shutil.move("before", "after"))
    for confirmation in ({}, {"model": "model"}):
        with bitsieve.open("db", embedder="model", **confirmation) as db:
            assert db.search_text(TEXTS[7], 1).ids == [7]
