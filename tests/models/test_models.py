"""Real models, which need PyTorch. tests/models/run installs it and runs these."""

import runpy
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from sentence_transformers import CrossEncoder, SentenceTransformer

import bitsieve

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

PEOPLE = "doctor farmer child pilot chef soldier teacher sailor judge painter".split()  # noqa: SIM905
LOCATIONS = """beach library forest airport desert church stadium kitchen prison mountain
zoo factory museum river garden station market cave bank theatre""".split()  # noqa: SIM905
TEXTS = [f"A {person} at the {location}" for person, location in product(PEOPLE, LOCATIONS)]
# Each question shares only "a" and "the" with its answer.
QUESTIONS = {
    "a physician by the seaside": "A doctor at the beach",
    "a kid in the woods": "A child at the forest",
    "a cook in jail": "A chef at the prison",
}


def assert_ranking_matches_model(db, name):
    """Embeds only a sample of the texts again, which halves the run time of the larger model."""
    model = SentenceTransformer(name)
    vectors = np.array([row.vector for row in db.get(range(len(TEXTS)))])
    assert vectors[::13] == pytest.approx(model.encode(TEXTS[::13]), abs=1e-4)
    for question, answer in QUESTIONS.items():
        scores = vectors @ model.encode(question)  # Both models give unit vectors.
        hits = db.search_text(question, 5)
        assert hits.scores == pytest.approx(np.sort(scores)[::-1][:5], abs=1e-4)
        assert hits.documents[0] == answer


@pytest.fixture
def path(tmp_path):
    with bitsieve.open(tmp_path / "texts.db", embedder=MINILM) as db:
        db.add_texts(TEXTS)
    return tmp_path / "texts.db"


def test_open_loads_the_stored_model(path):
    with bitsieve.open(path) as db:
        assert (db.dim, db.stats()["model"]) == (384, MINILM)
        assert_ranking_matches_model(db, MINILM)


def test_reranker_matches_the_cross_encoder_ranking(path):
    question, model = "who is with the animals?", CrossEncoder(RERANKER)
    with bitsieve.open(path, embedder=SentenceTransformer(MINILM)) as db:
        candidates = db.search_text(question, 20).documents
        expected = model.rank(question, candidates, top_k=3, return_documents=True)
        assert [entry["text"] for entry in expected] != candidates[:3]
        for reranker in (RERANKER, model):
            hits = db.search_text(question, 3, reranker=reranker, candidates=20)
            assert hits.documents == [entry["text"] for entry in expected]
            assert hits.scores == pytest.approx([entry["score"] for entry in expected], abs=1e-4)


def test_migration_to_mpnet_resumes_after_a_process_exit(path):
    backfill_script = f"""if True:
        import os, bitsieve
        db = bitsieve.open({str(path)!r})
        db.migrate(768, {MPNET!r}).backfill(50, progress=lambda p: p.done < 100 or os._exit(7))
    """
    assert subprocess.run([sys.executable, "-c", backfill_script]).returncode == 7
    with bitsieve.open(path) as db:
        migration = db.migrate(768, MPNET)
        assert migration.remaining == 100
        rewritten_id = min(set(range(200)) - set(migration.pending(200).ids))
        db.add_texts([TEXTS[rewritten_id]], [rewritten_id])
        assert db.search_text("a cook in jail", 1).documents == ["A chef at the prison"]
        assert migration.backfill() == 101
        assert 0.3 < migration.overlap() < 1
        expected_ids = migration.search_text("a cook in jail").ids
        migration.commit()
    with bitsieve.open(path) as db:
        assert (db.dim, db.stats()["model"], db.verify()["rows"]) == (768, MPNET, 200)
        assert db.search_text("a cook in jail").ids == expected_ids
        assert_ranking_matches_model(db, MPNET)


def test_open_with_an_unknown_model_creates_no_database(tmp_path):
    with pytest.raises(bitsieve.InvalidArgument, match="cannot load"):
        bitsieve.open(tmp_path / "new.db", embedder=str(tmp_path / "no" / "model"))
    assert not (tmp_path / "new.db").exists()


def test_semantic_search_example_returns_the_relevant_note(tmp_path, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "semantic_search.py"))
    example["main"](tmp_path / "notes.db", "which animal builds dams?")
    assert "Beavers" in capsys.readouterr().out.splitlines()[0]
