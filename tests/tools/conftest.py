import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.db"


@pytest.fixture
def vectors():
    return np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)


@pytest.fixture
def spawn(path):
    """Starts a Python process with `bitsieve`, `np`, `os` and `path` defined."""
    children = []

    def start(code):
        prelude = f"import os, sys, bitsieve, numpy as np\npath = {str(path)!r}\n"
        command = [sys.executable, "-u", "-c", prelude + textwrap.dedent(code)]
        children.append(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        return children[-1]

    yield start
    for child in children:
        child.kill()
        with child:
            pass


@pytest.fixture
def cli():
    """Runs the installed command. Returns its JSON lines, or its error text if it is to fail."""

    def run(*words, status=0, stdin=None):
        command = [Path(sys.executable).with_name("bitsieve"), *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, input=stdin)
        assert done.returncode == status, done.stderr
        return done.stderr if status else [json.loads(line) for line in done.stdout.splitlines()]

    return run
