def test_import_needs_only_numpy_and_missing_extra_names_its_package(spawn):
    child = spawn("""
        extras = ["pyarrow", "pandas", "sentence_transformers", "langchain_core", "llama_index"]
        assert not set(extras) & set(sys.modules)
        sys.modules.update(dict.fromkeys(extras))
        db = bitsieve.open(path, dim=2, model="name")
        for call in [
            db.to_arrow,
            lambda: db.upsert_table("rows.parquet"),
            db.to_pandas,
            lambda: db.search_text("question"),
            lambda: __import__("bitsieve.langchain"),
            lambda: __import__("bitsieve.llama_index"),
        ]:
            try:
                call()
            except bitsieve.MissingExtra as error:
                print(str(error).split("pip install ")[1])
    """)
    extras = ["arrow", "arrow", "pandas", "text", "langchain", "llama-index"]
    assert child.stdout.read().split() == [f"'bitsieve[{extra}]'" for extra in extras]
