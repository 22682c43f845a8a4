"""The examples that need no model. tests/models runs the one that does."""

import subprocess
import sys
from pathlib import Path

import pytest

import bitsieve

# From PostgreSQL 18 with pgvector 0.8.
COPY_OUTPUT = '''id,embedding,content,metadata
1,"[0.1,2,-3e-07]","two
lines, ""quoted""","{""lang"": ""en"", ""tags"": [""a""]}"
9007199254740993,"[1,0,0]","",
3,"[0,1,1]",,{}
4,"[1,1,1]",NA,"{""n"": 1.5}"
'''


def run_example(name, *arguments, stdin):
    command = [sys.executable, Path(__file__).parents[3] / "examples" / name, *arguments]
    return subprocess.run(
        command, input=stdin, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def test_arriving_duplicates_detects_repeats_within_and_across_runs(path):
    first_input = (
        "Storm closes the harbour bridge\nRates rise again\n\nSTORM closes the harbour bridge!\n"
    )
    second_input = "Storm closes harbour bridge\nThe bridge club meets\n"
    output = "".join(
        run_example("arriving_duplicates.py", path, stdin=text)
        for text in (first_input, second_input)
    )
    labels = [line.split(":")[0] for line in output.splitlines()]
    assert labels == ["new 0", "new 1", "repeats 0", "repeats 0", "new 2"]


def test_from_pgvector_preserves_the_ranking_of_pgvector(path):
    assert run_example("from_pgvector.py", path, "3", stdin=COPY_OUTPUT) == "4 rows\n"
    with bitsieve.open(path) as db:
        hits = db.search([1, 2, 3])
    assert hits.ids == [3, 4, 1, 9007199254740993]
    assert hits.scores == pytest.approx([0.94491118, 0.92582010, 0.54720181, 0.26726124])
    assert hits.documents == [None, "NA", 'two\nlines, "quoted"', ""]
    assert hits.metadata == [{}, {"n": 1.5}, {"lang": "en", "tags": ["a"]}, None]
