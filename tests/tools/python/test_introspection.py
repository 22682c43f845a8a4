"""Type stubs, docstrings and reprs."""

import ast
import inspect
from pathlib import Path

import numpy as np
import pytest

import bitsieve
from bitsieve import _core


def test_stub_parameter_counts_match_the_compiled_module():
    """mypy.stubtest checks the names, but cannot read the signatures of compiled functions."""

    def list_parameter_counts(body, owner):
        for node in body:
            if isinstance(node, ast.ClassDef):
                yield from list_parameter_counts(node.body, getattr(owner, node.name))
            elif isinstance(node, ast.FunctionDef):
                signature = getattr(owner, node.name).__nb_signature__[0][0]
                # nanobind writes a default value as a backslash and its index.
                compiled_arguments = ast.parse(signature.replace("\\", "") + ": ...").body[0].args
                counts = [
                    len(arguments.posonlyargs + arguments.args)
                    for arguments in (node.args, compiled_arguments)
                ]
                yield node.name, *counts

    stub = ast.parse(Path(bitsieve.__file__).with_name("_core.pyi").read_text())
    parameter_counts = list(list_parameter_counts(stub.body, _core))
    assert parameter_counts
    assert [entry for entry in parameter_counts if entry[1] != entry[2]] == []


@pytest.mark.parametrize("name", sorted(set(bitsieve.__all__) - {"__version__"}))
def test_public_name_has_docstrings(name):
    public_object = getattr(bitsieve, name)
    members = [
        member
        for base_class in getattr(public_object, "__mro__", [])
        if base_class.__module__.startswith("bitsieve")
        for key, member in vars(base_class).items()
        if not key.startswith("_") and (inspect.isfunction(member) or isinstance(member, property))
    ]
    assert [member for member in [public_object, *members] if not member.__doc__] == []


def test_repr_is_short_and_works_after_close(path):
    with bitsieve.open(path, dim=768) as db:
        db.upsert(range(1000), np.eye(1000, 768) + 1, ["word " * 1000] * 1000)
        assert repr(db) == f"<bitsieve.Database '{path}': 1,000 rows, dim=768, metric=cosine>"
        record = repr(db.get([0])[0])
        assert record.startswith("Record(id=0, vector=[2., 1., ..., 1., 1.], document='word")
        assert len(record) < 200
        assert repr(db.similar(0)).endswith("and 5 more)")
    assert "closed" in repr(db)
