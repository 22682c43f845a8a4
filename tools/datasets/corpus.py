"""English passages from Debian packages.

The text is WordNet (Princeton University), the Collaborative International Dictionary of
English, the Free On-line Dictionary of Computing, the Jargon File, the fortune files, and the
manuals of Linux, Python, LLVM, Git, PostgreSQL, Django, R and Perl.
"""

import gzip
import html
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.datasets.cache import get_cache_directory

WORDNET = Path("/usr/share/wordnet")
DICTIONARIES = Path("/usr/share/dictd")
MANUALS = [
    "doc/linux-doc-*/html/_sources/**/*.txt",
    "doc/python3.*/html/_sources/**/*.txt",
    "doc/llvm-*-doc/html/_sources/**/*.txt",
    "doc/git-doc/*.txt",
    "doc/postgresql-doc-*/html/*.html",
    "doc/python-django-doc/html/**/*.html",
    "R/doc/manual/*.html",
    "perl/*.*.*/**/*.pod",
    "games/fortunes/*.u8",
]
NOUN_ANIMAL = 5  # The number of the lexicographer file noun.animal: see lexnames(5WN).
ANIMAL_ROOTS = ("chordate", "invertebrate", "larva", "young")
MIN_WORDS = 4
MAX_WORDS = 32

_WORD = re.compile(r"[a-z]{2,}")
_MARKUP = re.compile(r"\[[^\]]*\]|\\[^\\]*\\|--[A-Z][\w. ]*|:\w+:|\b[A-Z]<|[{}<>`*=|~^#]|-{3,}")
_SENTENCE_END = re.compile(r"(?<=[a-z)]{2}[.?!;:])\s+")


@dataclass(frozen=True)
class Sense:
    """One WordNet synset."""

    word: str
    part_of_speech: str
    definition: str
    examples: list[str]
    lexicographer_file: int
    offset: int
    hypernym_offsets: list[int]

    @property
    def passage(self) -> str:
        return f"{self.word}: {self.definition}"


def read_wordnet_senses() -> Iterator[Sense]:
    for part_of_speech in ("noun", "verb", "adj", "adv"):
        for line in (WORDNET / f"data.{part_of_speech}").read_text("latin-1").splitlines():
            if line.startswith(" "):  # The licence header.
                continue
            head, _, gloss = line.partition(" | ")
            fields = head.split()
            word = fields[4].replace("_", " ").partition("(")[0]
            definition = gloss.partition('"')[0].strip("; ")
            examples = re.findall(r'"([^"]+)"', gloss)
            hypernyms = [int(offset) for offset in re.findall(r" @i? (\d{8})", head)]
            yield Sense(
                word,
                part_of_speech,
                definition,
                examples,
                int(fields[1]),
                int(fields[0]),
                hypernyms,
            )


def load_animal_senses() -> list[Sense]:
    """Returns every sense of noun.animal that is one of `ANIMAL_ROOTS`, or a hyponym at any depth.

    The rest of noun.animal is not kinds of animal: genera and families, body parts, microbes, and
    roles such as "pet".
    """
    senses = {s.offset: s for s in read_wordnet_senses() if s.lexicographer_file == NOUN_ANIMAL}

    def is_animal(sense: Sense) -> bool:
        hypernyms = (senses[offset] for offset in sense.hypernym_offsets if offset in senses)
        return sense.word in ANIMAL_ROOTS or any(map(is_animal, hypernyms))

    return list(filter(is_animal, senses.values()))


def _split_sentences(text: str) -> Iterator[str]:
    for paragraph in re.split(r"\n[\s%]*\n", text):
        yield from _SENTENCE_END.split(" ".join(_MARKUP.sub("", paragraph).split()))


def _read_all_texts() -> Iterator[str]:
    for sense in read_wordnet_senses():
        yield sense.passage
        yield from sense.examples
    for name in ("gcide", "foldoc", "jargon"):
        compressed = (DICTIONARIES / f"{name}.dict.dz").read_bytes()
        yield from _split_sentences(gzip.decompress(compressed).decode(errors="ignore"))
    for pattern in MANUALS:
        for path in sorted(Path("/usr/share").glob(pattern)):
            text = path.read_text(errors="ignore")
            if path.suffix == ".html":
                paragraphs = re.findall(r"<p>(.*?)</p>", text, re.DOTALL)
                text = html.unescape(re.sub(r"<[^>]*>", "", "\n\n".join(paragraphs)))
            yield from _split_sentences(text)


def load_passages(count: int) -> list[str]:
    """Returns the first `count` passages in a fixed random order. No two have the same word set."""
    cache_path = get_cache_directory("data") / "passages.txt"
    if not cache_path.exists():
        passages_by_words: dict[frozenset[str], str] = {}
        for text in _read_all_texts():
            tokens = text.split()
            for start in range(0, len(tokens), MAX_WORDS):
                passage = " ".join(tokens[start : start + MAX_WORDS])
                words = _WORD.findall(passage.lower())
                if len(words) >= MIN_WORDS:
                    passages_by_words.setdefault(frozenset(words), passage)
        shuffled = list(passages_by_words.values())
        random.Random(0).shuffle(shuffled)
        temporary_path = cache_path.with_suffix(".partial")
        temporary_path.write_text("\n".join(shuffled), "utf-8")
        temporary_path.rename(cache_path)
    all_passages = cache_path.read_text("utf-8").split("\n")
    if len(all_passages) < count:
        raise SystemExit(
            f"{count} passages were requested, but the corpus has {len(all_passages)}: "
            f"delete {cache_path}, then run bench/run to install the corpus packages"
        )
    return all_passages[:count]
