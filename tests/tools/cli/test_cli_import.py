"""`bitsieve import`, on files in the formats that other programs write."""

import csv
import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bitsieve


@pytest.fixture
def import_file(cli, path, tmp_path):
    """Imports a file of this name and content, and returns all rows, sorted by id."""

    def run(name, content, *flags, status=0):
        file = tmp_path / name
        if content is not None:
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        output = cli("import", path, file, *flags, "--json", status=status)
        if status:
            assert not path.exists()
            return output
        return sorted(cli("export", path, "-"), key=lambda row: row["id"])

    return run


def make_row(id_, vector, document=None, metadata=None):
    return {"id": id_, "vector": vector, "document": document, "metadata": metadata}


def stack_vectors(rows):
    return np.float32([row["vector"] for row in rows])


def encode_fvecs(vectors):
    return b"".join(struct.pack("<i", len(vector)) + vector.tobytes() for vector in vectors)


def encode_fbin(vectors):
    return struct.pack("<II", *vectors.shape) + vectors.tobytes()


def encode_hnswlib(vectors, labels, deleted=()):
    """The layout of hnswlib's saveIndex, with M = 2 and one element in an upper layer."""
    count, vector_offset = len(vectors), 4 + 4 * 4
    label_offset = vector_offset + vectors[0].nbytes
    sizes = 0, count + 5, count, label_offset + 8, label_offset, vector_offset
    index = struct.pack("<6QiI3QdQ", *sizes, 1, 0, 2, 4, 2, 1.44, 200)
    for label, vector in zip(labels, vectors, strict=True):
        index += struct.pack("<HH16x", 0, label in deleted) + vector.tobytes()
        index += struct.pack("<Q", label)
    return index + struct.pack("<I12x", 12) + bytes(4 * (count - 1))


@pytest.mark.parametrize(("name", "encode"), [("a.fvecs", encode_fvecs), ("a.FBIN", encode_fbin)])
def test_import_reads_fvecs_and_fbin(import_file, vectors, name, encode):
    assert "truncated" in import_file(name, encode(vectors)[:-1], status=1)
    assert np.array_equal(stack_vectors(import_file(name, encode(vectors))), vectors)


def test_import_reads_big_endian_npy(import_file, tmp_path, vectors):
    np.save(tmp_path / "a.npy", vectors.astype(">f8", order="F"))
    assert np.array_equal(stack_vectors(import_file("a.npy", None)), vectors)


def test_import_rejects_concatenated_npy_arrays(import_file, tmp_path, vectors):
    np.save(tmp_path / "a.npy", vectors)
    concatenated_arrays = (tmp_path / "a.npy").read_bytes() * 2
    assert "trailing data after the 50 rows" in import_file("a.npy", concatenated_arrays, status=1)


def test_import_reads_hnswlib_and_skips_deleted_elements(import_file, vectors):
    index = encode_hnswlib(vectors[:4], [70, 5, 2**40, 9], deleted=[5])
    assert "does not record its space" in import_file("a.bin", index, status=1)
    for corrupt_index in (
        index[:-1],
        index + b"\0",
        index[:24] + b"\xff" + index[25:],
        b"",
        encode_fbin(vectors),
    ):
        assert "is not a valid hnswlib index" in import_file("a.bin", corrupt_index, status=1)
    rows = import_file("a.bin", index, "--metric", "l2")
    assert [row["id"] for row in rows] == [9, 70, 2**40]
    assert np.array_equal(stack_vectors(rows), vectors[[3, 0, 2]])


@pytest.mark.parametrize("precision", ["ubinary", "binary"])
def test_import_unpacks_binary_vectors(import_file, tmp_path, precision):
    signs = np.random.default_rng(0).choice([-1, 1], size=(5, 20))
    packed = np.packbits(signs > 0, axis=-1)
    np.save(
        tmp_path / "a.npy", packed if precision == "ubinary" else np.int8(np.int16(packed) - 128)
    )
    assert "--quantized" in import_file("a.npy", None, status=1)
    other_precision = {"ubinary": "binary", "binary": "ubinary"}[precision]
    assert f"{other_precision} requires integers from" in import_file(
        "a.npy", None, "--quantized", other_precision, status=1
    )
    rows = import_file("a.npy", None, "--quantized", precision, "--bits", 20)
    assert np.array_equal(stack_vectors(rows), signs)


def test_import_scales_int8_to_its_ranges(import_file, tmp_path, vectors):
    ranges = np.vstack([vectors.min(axis=0), vectors.max(axis=0)])
    steps = (ranges[1] - ranges[0]) / 255
    np.save(tmp_path / "ranges.npy", ranges)
    np.save(tmp_path / "a.npy", np.int8(np.round((vectors - ranges[0]) / steps) - 128))
    assert "--ranges" in import_file("a.npy", None, "--quantized", "int8", status=2)
    rows = import_file("a.npy", None, "--quantized", "int8", "--ranges", tmp_path / "ranges.npy")
    assert (abs(stack_vectors(rows) - vectors) <= 0.501 * steps).all()


@pytest.mark.parametrize(
    ("name", "content", "ids"),
    [
        ("ids.txt", "7\r\n8\r\n\r\n", [7, 8]),
        ("ids.txt", "007\n8", ["007", "8"]),
        ("ids.jsonl", '"7"\n"8"\n', ["7", "8"]),
        ("ids.csv", "title,ID\nx,7\ny,8\n", [7, 8]),
        ("ids.npy", np.int64([7, 2**63 - 1]), [7, 2**63 - 1]),
        ("ids.npy", np.array(["a", "日本語😀"]), ["a", "日本語😀"]),
    ],
)
def test_import_merges_id_and_document_files(import_file, tmp_path, name, content, ids):
    file = tmp_path / name
    file.write_text(content) if isinstance(content, str) else np.save(file, content)
    (tmp_path / "texts.txt").write_text("\ntwo, too\n\n")
    flags = "--ids", file, "--documents", tmp_path / "texts.txt"
    error = import_file("a.fbin", encode_fbin(np.float32([[1], [2], [3]])), *flags, status=1)
    assert f"{name} has 2 entries, but" in error
    rows = import_file("a.fbin", encode_fbin(np.float32([[1], [2]])), *flags)
    assert rows == [make_row(ids[0], [1], ""), make_row(ids[1], [2], "two, too")]


def test_import_merges_a_table_file(import_file, tmp_path):
    (tmp_path / "t.csv").write_text("sku,title,price\nb,Bee,2.5\na,Ant,\n")
    flags = "--table", tmp_path / "t.csv", "--id-column", "sku", "--document-column", "title"
    assert "more entries" in import_file("a.jsonl", "[1]", *flags, status=1)
    rows = import_file("a.jsonl", "[1]\n[2]", *flags)
    assert rows == [make_row("a", [2], "Ant"), make_row("b", [1], "Bee", {"price": 2.5})]


def test_import_adds_other_json_keys_to_metadata(import_file):
    line = {"_id": "a", "Embedding": "[1,2]", "text": "t", "metadata": {"n": 1}, "k": [1], "x": 0}
    assert '"n" twice' in import_file("a.jsonl", json.dumps(line | {"n": 2}), status=1)
    error = import_file("a.jsonl", json.dumps(line), "--document-column", "txet", status=1)
    assert 'no key "txet"' in error
    rows = import_file("a.jsonl", json.dumps(line), "--skip-columns", "x")
    assert rows == [make_row("a", [1, 2], "t", {"n": 1, "k": [1]})]


# What PostgreSQL writes for one table: COPY with (FORMAT csv, HEADER), and with (HEADER).
POSTGRES_CSV = """id,content,embedding,zip,fresh,price,metadata
1,"say ""hi"",
C:\\new","[0.5,-1e-05]",01234,t,9.50,"{""tags"": [""a""]}"
2,"","[1,2]",10115,f,,
3,,"[3,4]",,,7,{}
4,  padded ,"[5,6]","",t,1,
"""
POSTGRES_TEXT = """id\tcontent\tembedding\tzip\tfresh\tprice\tmetadata
1\tsay "hi",\\nC:\\\\new\t[0.5,-1e-05]\t01234\tt\t9.50\t{"tags": ["a"]}
2\t\t[1,2]\t10115\tf\t\\N\t\\N
3\t\\N\t[3,4]\t\\N\t\\N\t7\t{}
4\t  padded \t[5,6]\t\tt\t1\t\\N
"""
POSTGRES_ROWS = [
    make_row(
        1,
        [0.5, -1e-5],
        'say "hi",\nC:\\new',
        {"tags": ["a"], "zip": "01234", "fresh": True, "price": 9.5},
    ),
    make_row(2, [1, 2], "", {"zip": "10115", "fresh": False}),
    make_row(3, [3, 4], None, {"price": 7}),
    make_row(4, [5, 6], "  padded ", {"zip": "", "fresh": True, "price": 1}),
]


@pytest.mark.parametrize(("name", "content"), [("a.csv", POSTGRES_CSV), ("a.tsv", POSTGRES_TEXT)])
@pytest.mark.parametrize("has_header", [True, False])
def test_import_reads_postgres_copy_output(import_file, name, content, has_header):
    header, _, body = content.partition("\n")
    if not has_header:
        assert "has no header" in import_file(name, body, status=1)
    flags = [] if has_header else ["--columns", header.replace("\t", ",")]
    assert import_file(name, content if has_header else body, *flags) == POSTGRES_ROWS


@pytest.mark.parametrize(("format_", "document"), [("postgres", "a\nb"), ("tsv", "a\\nb")])
def test_import_requires_format_for_an_ambiguous_backslash(import_file, format_, document):
    content = "id\ttext\tvector\n1\ta\\nb\t[1,2]\n"
    assert "line 2" in import_file("a.tsv", content, status=1)
    assert import_file("a.tsv", content, "--format", format_) == [make_row(1, [1, 2], document)]


@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize(
    "cell", [str, lambda v: str(v.tolist()), lambda v: str(list(v))], ids=["array", "list", "list2"]
)
def test_import_reads_pandas_csv_cells(import_file, tmp_path, separator, cell):
    vectors = np.arange(80, dtype="f4").reshape(2, 40) / 8  # NumPy prints these on several lines.
    fields = {"it's": ['"', "\x01\U000e0001", None, (1,)], "ok": True}
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(
            [
                ["", "title", "embedding", "metadata", "tags", "seen"],
                [0, "1984", cell(vectors[0]), fields, ["x", "y"], True],
                [1, "Emma", cell(vectors[1]), {}, [], False],
            ]
        )
    rows = import_file("a.csv", None)
    assert np.array_equal(stack_vectors(rows), vectors)
    assert [row["metadata"] for row in rows] == [
        json.loads(json.dumps(fields)) | {"title": "1984", "tags": ["x", "y"], "seen": True},
        {"title": "Emma", "tags": [], "seen": False},
    ]


@pytest.mark.parametrize(
    "content",
    [
        'id,vector,n\n7,"[0.5,2]",1.5',
        '\ufeffReport "A", 2024\r\n\r\nID,Vector,n\r\n,,\r\n7,"[0.5,2]",1.5\r\n\r\n',
        "sep=;\nid;vector;n;\n7;[0.5, 2];1,5;\nid;vector;n;\n",
        'id, vector, n\r7, "{0.5, 2}", 1.5 \r',
        '"id","vector","n","text"\n"7","0.5 2","1.5",""\n',
        "id,vector,n\n7.0,[.5 2.],1.5\n",
        ",0,1,id,n\n0,0.5,2,7,1.5\n",
        "id;emb_1;emb_2;n\n7;0,5;2;1,5\n",
    ],
)
def test_import_detects_the_csv_dialect(import_file, content):
    assert import_file("a.csv", content) == [make_row(7, [0.5, 2], None, {"n": 1.5})]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('2,"[1,x]",a', 'the vector has no number at position 1: "x"'),
        ('2,"[0,5 0,25]",a', "the vector has no number at position 1"),
        ("2,[1 ... 2],a", "NumPy truncated the vector"),
        ('2,"[1,nan]",a', "the vector has NaN at position 1"),
        ("2,[1],a", "the vector has 1 dimensions, but the first row has 2"),
        ("2,,a", "the vector is empty"),
        (',"[1,2]",a', "the id is empty"),
        ('2,"[1,2]"', "the record has 2 fields, but there are 3 columns"),
        ('2,"[1,2]",a,b', "the record has 4 fields, but there are 3 columns"),
        ('2,"[1,2]","a\n3,[],b', "a quote is never closed"),
        ('2,"[1,2]","a" b', "a quote is misplaced"),
        ('2,"[1,2]",caf\udce9', "the text is not valid UTF-8"),
    ],
)
def test_import_reports_the_first_line_of_an_invalid_record(import_file, line, reason):
    content = f'id,vector,text\n1,"[1,2]","two\nlines"\n\n{line}\n'
    error = import_file("a.csv", content.encode(errors="surrogateescape"), status=1)
    assert f"a.csv, line 5: {reason}" in error
    assert "nothing was imported" in error


def test_import_prints_a_note_for_numbers_kept_as_text(import_file):
    error = import_file("a.csv", 'vector,price,name\n[1],2,a\n[1],"$1,200",b\n[],,', status=1)
    assert 'line 3: "$1,200" is not a plain number, so column "price" is kept as text' in error
    assert '"name"' not in error


@pytest.mark.parametrize("separator", [",", "\t"])
def test_import_preserves_fields_written_by_the_csv_module(import_file, tmp_path, separator):
    random = np.random.default_rng(0)
    characters = ["[", "[", "]", "]", '"', ",", "\t", " ", "\r", "\n", "1"]
    texts = ["".join(random.choice(characters, random.integers(1, 7))) for _ in range(4000)]
    pairs = list(zip(texts[::2], texts[1::2], strict=True))
    with (tmp_path / "a.csv").open("w", newline="") as file:
        table = csv.writer(file, delimiter=separator)
        table.writerows([["vector", "text", "more"], *(["[1, 2]", *pair] for pair in pairs)])
    rows = import_file("a.csv", None, "--text-columns", "more")
    assert [(row["document"], row["metadata"]["more"]) for row in rows] == pairs


def build_column_csv(cells, vector="[1]"):
    return "vector,c\n" + "".join(f"{vector},{cell}\n" for cell in cells)


@pytest.mark.parametrize(
    ("cells", "flags", "expected", "note"),
    [
        (["f", "f"], [], ["f", "f"], "--boolean-columns"),
        (["f", "f"], ["--boolean-columns", "c"], [False, False], None),
        (["f", "t"], [], [False, True], "--text-columns"),
        (["False", "False"], [], [False, False], None),
        (['"true"', '"false"'], [], ["true", "false"], "is quoted"),
        (['"1.10"', '"1.1"'], [], ["1.10", "1.1"], "is quoted"),
        (["7", '"8"'], [], ["7", "8"], "--number-columns"),
        (['"1.10"', '"2"'], ["--number-columns", "c"], [1.1, 2], None),
        (["9.50", "7"], [], [9.5, 7], '"9.50" is read as a number'),
        (["12E3"], [], [12000.0], '"12E3" is read as a number'),
        (["0.12345678901234567891"], [], [0.12345678901234568], "is read as a number"),
        (["1.0", "1e-05", '""', '"NA"'], [], [1.0, 1e-5, None, None], None),
        (['"[1,2]"', "[]"], [], [[1, 2], []], None),
        (['"2024-05-01 10:00:00"'], [], ["2024-05-01 10:00:00"], "is quoted"),
        (["2024-05-01 10:00Z"], ["--text-columns", "c"], ["2024-05-01 10:00Z"], None),
        (["2024-05-01 10:00"] * 2 + ["x"], [], ["2024-05-01 10:00"] * 2 + ["x"], "not a timestamp"),
    ],
)
def test_csv_column_is_not_retyped_silently(cli, path, tmp_path, cells, flags, expected, note):
    (tmp_path / "a.csv").write_text(build_column_csv(cells))
    command = [Path(sys.executable).with_name("bitsieve"), "import", path, tmp_path / "a.csv"]
    stderr = subprocess.run([*command, *flags], capture_output=True, text=True, check=True).stderr
    assert note in stderr if note else not stderr
    actual = [(row["metadata"] or {}).get("c") for row in cli("get", path, *range(len(cells)))]
    assert json.dumps(actual) == json.dumps(expected)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [(["1.10", "1.9"], ["1.10", "1.9"]), (["9.50", "7.25"], [9.5, 7.25]), (["1", "2.5"], [1, 2.5])],
)
def test_csv_that_quotes_every_value_keeps_its_numbers(import_file, texts, expected):
    rows = import_file("a.csv", build_column_csv([f'"{text}"' for text in texts], '"[1]"'))
    assert [row["metadata"]["c"] for row in rows] == expected


def test_csv_that_quotes_only_text_keeps_every_type(import_file, tmp_path):
    fields = {"zip": "10115", "count": 3, "flag": "t", "quote": '"', "ratio": 0.5, "seen": True}
    with (tmp_path / "a.csv").open("w", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([["id", "vector", *fields], ["7", [1, 2], *fields.values()]])
    assert import_file("a.csv", None) == [make_row("7", [1, 2], None, fields)]


def test_csv_value_after_the_type_sample_is_not_retyped(import_file):
    vector = f"[1{' ' * 400}]"
    error = import_file("a.csv", build_column_csv(["1.5"] * 1500 + ['"1.10"'], vector), status=1)
    assert '"1.10" is not of the type' in error
    error = import_file("a.csv", build_column_csv(["x"]), "--number-columns", "c", status=1)
    assert '"x" in column "c" is not a number' in error
    rows = import_file("a.csv", build_column_csv([""] * 1500 + ["f"], vector))
    assert rows[-1]["metadata"] == {"c": "f"}


def test_import_rejects_a_column_that_changes_type(import_file):
    content = "vector,version,note\n" + f"[1],2,{'x' * 400}\n" * 1500 + "[1],2b,\n"
    assert '"2b" is not of the type that column "version" has' in import_file(
        "a.csv", content, status=1
    )
    rows = import_file("a.csv", content, "--text-columns", "version")
    assert rows[-1]["metadata"] == {"version": "2b"}


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.parquet", "PAR1", "Parquet"),
        ("a.csv", "id,vector\n1,[1]".encode("utf-16"), "is UTF-16"),
        ("a.csv", "id,features\n1,[1]", 'no column "vector": name one with --vector-column'),
        ("a.json", '[\n  {"vector": [1]}\n]', "JSON Lines has one row on each line"),
        ("a.dat", "", "has an unknown format"),
    ],
)
def test_import_rejects_an_unsupported_file(import_file, name, content, reason):
    assert reason in import_file(name, content, status=1)


DOCUMENTS = ["", None, 'a,"b"\t\r\n\\N\0', "=1+1", "'=x", "- é ", "NULL"]


@pytest.mark.parametrize("extension", ["jsonl", "csv", "tsv", "npy"])
@pytest.mark.parametrize(
    "ids", [[-(2**63), -1, 0, 1, 2, 2**53 + 1, 2**63 - 1], ["-1", "1", "2", "3", "4", "5", "6"]]
)
def test_export_then_import_preserves_rows(import_file, cli, path, tmp_path, extension, ids):
    bits = np.random.default_rng(0).integers(0, 0x7F000000, size=(7, 8), dtype="u4")
    bits[0, :3] = 0x80000000, 1, 0x15AE43FD  # -0, a denormal, and a float that rounds twice.
    fields = [None, {}, {"id": 1, "a": {"b": [1.5, None, "\n'"]}}, {"n": 2**63}] * 2
    rows = list(map(make_row, ids, bits.view("f4").tolist(), DOCUMENTS, fields))
    stored_rows = import_file("in.jsonl", "\n".join(map(json.dumps, rows)))
    file = tmp_path / f"out.{extension}"
    assert cli("export", path, file, "--json") == [{"exported": 7}]
    cli("import", tmp_path / "copy", file, "--json")
    copied_rows = cli("get", tmp_path / "copy", "--", *ids)
    assert copied_rows == stored_rows
    assert np.array_equal(stack_vectors(copied_rows).view("u4"), bits)
    assert [row | {"vector": 0} for row in copied_rows] == [row | {"vector": 0} for row in rows]
    if extension == "npy":
        assert sorted(np.load(file).view("u4").tolist()) == sorted(bits.tolist())


def test_export_escapes_formulas_in_csv(import_file, cli, path, tmp_path):
    import_file("in.jsonl", '{"id":"@a","vector":[1],"text":"=1+1","n":1}\n{"id":"b","vector":[1]}')
    for flags, prefix in ([], "'"), (["--verbatim"], ""):
        cli("export", path, tmp_path / "out.csv", "--where", '{"n":1}', *flags, "--json")
        with (tmp_path / "out.csv").open() as file:
            assert list(csv.DictReader(file)) == [
                make_row(prefix + "@a", "[1]", prefix + "=1+1", '{"n":1}')
            ]
    original_text = (tmp_path / "out.csv").read_text()
    cli("export", path, tmp_path / "out.csv", "--where", '{"n":{"$no":1}}', status=1)
    assert (tmp_path / "out.csv").read_text() == original_text


def test_csv_timestamps_are_stored_as_from_parquet(cli, path, tmp_path):
    generator = np.random.default_rng(0)
    units = 10 ** generator.choice([0, 3, 6, 9], 60)
    times = pd.to_datetime(generator.integers(-(2**60), 2**61, 60) // units * units)
    frame = pd.DataFrame({"id": range(60), "vector": "[1]", "naive": times})
    for zone in ("UTC", "Asia/Kolkata", "America/New_York"):
        frame[zone] = times.tz_localize("UTC").tz_convert(zone)
    frame.loc[3, ["naive", "UTC"]] = pd.NaT
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    with bitsieve.open(tmp_path / "parquet.db", dim=1) as db:
        db.upsert_table(tmp_path / "a.parquet")
        expected = [row.metadata for row in db.get(range(60))]
    cli("import", path, tmp_path / "a.csv", "--json")
    assert [row["metadata"] for row in cli("get", path, *range(60))] == expected


def test_csv_converts_only_valid_timestamps(import_file):
    conversions = {
        "2024-03-01 01:00:00.5+09": "2024-02-29T16:00:00.500000+00:00",
        "2024-12-31T23:00:00.1234567-0330": "2025-01-01T02:30:00.123456700+00:00",
        "1880-01-01 09:18:59+09:18:59": "1880-01-01T00:00:00+00:00",
        "2024-05-01T05:00:00.000Z": "2024-05-01T05:00:00+00:00",
        "0001-01-01 05:00": "0001-01-01T05:00:00",
        "2024-05-01": "2024-05-01",
    }
    invalid_cells = [
        "2023-02-29 00:00:00",
        "2024-05-01 24:00:00",
        "2024-05-01 10:00:00+09:",
        "2024-05-01 10:00:00.1234567891",
        "2024-05-01 10:00:00 BC",
        "0001-01-01 00:00:00+01",
    ]
    conversions |= {cell: cell for cell in invalid_cells}
    names = [f"field_{chr(ord('a') + index)}" for index in range(len(conversions))]
    [row] = import_file("a.csv", f"vector,{','.join(names)}\n[1],{','.join(conversions)}\n")
    assert row["metadata"] == dict(zip(names, conversions.values(), strict=True))


def test_csv_date_column_accepts_any_text_after_the_type_sample(import_file):
    cells = ["2024-05-01"] * 1500 + ["2024-05-01 10:00:00", '"2024-05-01 10:00:00"', "never"]
    rows = import_file("a.csv", build_column_csv(cells, f"[1{' ' * 400}]"))
    expected = ["2024-05-01", "2024-05-01T10:00:00", "2024-05-01 10:00:00", "never"]
    assert [row["metadata"]["c"] for row in rows[-4:]] == expected


@pytest.mark.parametrize("extension", ["csv", "tsv"])
def test_export_then_import_preserves_timestamp_text(import_file, cli, tmp_path, extension):
    text = "2024-05-01 10:00:00+09:00"
    with bitsieve.open(tmp_path / "source.db", dim=1) as db:
        db.upsert([text], [[1]], [text], [{"time": text}])
    cli("export", tmp_path / "source.db", tmp_path / f"a.{extension}", "--json")
    assert import_file(f"a.{extension}", None) == [make_row(text, [1], text, {"time": text})]
