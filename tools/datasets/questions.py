"""Real questions: the TREC question classification data of Xin Li and Dan Roth.

They published it with "Learning Question Classifiers" (COLING 2002). NLTK distributes it as
corpora/qc. To cache the questions, run `python -m tools.datasets.questions DIRECTORY` on it.
"""

import random
import re
import sys
from pathlib import Path

from tools.datasets.cache import get_cache_directory

# The corpus is tokenized: these are the spaces that it inserts before punctuation and clitics.
_INSERTED_SPACE = re.compile(r" (?=[?!.,;:](?: |$)|(?:'s|'re|'ve|'ll|'d|'m|n't)\b)")


def _get_cache_path() -> Path:
    return get_cache_directory("data") / "questions.txt"


def cache_questions(corpus_directory: Path) -> None:
    """Caches the questions of `corpus_directory`, without their labels, in a fixed random order.

    Questions that differ only in case or punctuation are cached once.
    """
    questions_by_words: dict[tuple[str, ...], str] = {}
    for name in ("train.txt", "test.txt"):
        for line in (corpus_directory / name).read_text("latin-1").splitlines():
            question = _INSERTED_SPACE.sub("", line.partition(" ")[2].strip())
            question = re.sub(r"`` ?| ?''", '"', question)
            if words := tuple(re.findall(r"\w+", question.lower())):
                questions_by_words.setdefault(words, question)
    shuffled = list(questions_by_words.values())
    random.Random(0).shuffle(shuffled)
    temporary_path = _get_cache_path().with_suffix(".partial")
    temporary_path.write_text("\n".join(shuffled), "utf-8")
    temporary_path.rename(_get_cache_path())


def load_questions(count: int) -> list[str]:
    """Returns the first `count` cached questions."""
    cache_path = _get_cache_path()
    questions = cache_path.read_text("utf-8").split("\n") if cache_path.exists() else []
    if len(questions) < count:
        raise SystemExit(
            f"{count} questions were requested, but {cache_path} has {len(questions)}: run "
            "`bench/run data` with micromamba installed, or run "
            "`python -m tools.datasets.questions DIRECTORY` on NLTK's corpora/qc"
        )
    return questions[:count]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit("usage: python -m tools.datasets.questions DIRECTORY")
    cache_questions(Path(sys.argv[1]))
