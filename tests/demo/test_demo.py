"""Runs the demo with its real corpus and model. tests/demo/run provides both."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tools.datasets.corpus import load_animal_senses

README_QUESTION = "which animal builds dams?"
# Each question, with a pattern for the names of correct answers. They were written before any
# result was seen. Do not tune the demo to them, and do not replace one that fails.
HELD_OUT_QUESTIONS = {
    "what is the largest animal that has ever lived?": "blue whale",
    "which bird can mimic human speech?": "parrot|myna|african gray|mockingbird",
    "what insect makes honey?": "honeybee|^bee$",
    "which lizard can change its color?": "chameleon",
    "which animal sprays a foul smell to defend itself?": "skunk|polecat",
    "what sea creature has eight arms?": "octopus|octopod",
    "which animal carries people across the desert?": "camel$|dromedary",
    "which fish can give an electric shock?": "electric (eel|ray|catfish)",
    "what bear eats bamboo?": "giant panda",
    "which insect glows in the dark?": "firefly|glowworm|fire beetle",
    "which mammal lays eggs?": "platypus|echidna|monotreme|prototherian",
    "what kind of dog pulls sleds?": "sled dog|husky|malamute|eskimo dog",
}


def run_demo(*questions):
    command = [sys.executable, "-m", "tools.demo", *questions]
    root = Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, stdout=subprocess.PIPE, text=True, check=True).stdout


def parse_answers(output):
    """Returns the names that the demo printed under each question, best first."""
    answers = {}
    for paragraph in output.strip().split("\n\n")[1:]:
        question, *lines = paragraph.splitlines()
        answers[question] = [re.search(r"\}  (.+?): ", line)[1].lower() for line in lines]
    return answers


@pytest.fixture(scope="module")
def output():
    return run_demo(README_QUESTION, *HELD_OUT_QUESTIONS)


def test_demo_answers_the_readme_question_with_the_beaver(output):
    assert parse_answers(output)[README_QUESTION][0] == "beaver"


def test_demo_answers_held_out_questions(output):
    answers = parse_answers(output)
    is_correct = [
        [bool(re.search(pattern, name)) for name in answers[question]]
        for question, pattern in HELD_OUT_QUESTIONS.items()
    ]
    # The thresholds are the measured counts, in the top three and at rank one, so any loss fails.
    assert sum(map(any, is_correct)) >= 10, answers
    assert sum(ranking[0] for ranking in is_correct) >= 7, answers


def test_demo_finds_an_animal_by_name():
    assert parse_answers(run_demo("what is a wombat?"))["what is a wombat?"][0] == "wombat"


def test_demo_states_its_subject(output):
    assert output.startswith("The subject is animals")


def test_load_animal_senses_returns_animals_of_every_group_and_nothing_else():
    names = {sense.word for sense in load_animal_senses()}
    assert names >= {"aardvark", "poodle", "kiwi", "gecko", "axolotl", "coelacanth", "tyrannosaur"}
    assert names >= {"earwig", "tarantula", "krill", "squid", "leech", "sponge", "caterpillar"}
    assert not names & {"Felidae", "udder", "retrovirus", "pet", "oak"}
