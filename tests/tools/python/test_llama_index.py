import asyncio

import numpy as np
import pytest
from llama_index.core import Document, Settings, StorageContext, VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.retrievers import VectorIndexRetriever
from llama_index.core.schema import ImageNode, IndexNode, QueryBundle, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery
from llama_index.core.vector_stores.utils import build_metadata_filter_fn

import bitsieve
from bitsieve.llama_index import BitsieveVectorStore
from embedders import TEXTS, WordEmbedder, migrate_database

WORDS = ["beaver", "river", "bread", "oven", "comet"]


class WordCountEmbedding(BaseEmbedding):
    def _get_text_embedding(self, text):
        return [text.count(word) + 0.01 for word in WORDS]

    def _get_query_embedding(self, query):
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query):
        return self._get_text_embedding(query)


DOCUMENTS = [
    Document(text="A beaver dams a river.", id_="dam", metadata={"year": 2020}),
    Document(text="The beaver swims the river.", id_="swim", metadata={"year": 2021}),
    Document(text="Bake the bread in an oven.", id_="bake", metadata={"year": 2022}),
    Document(text="A comet over the river.", id_="sky", metadata={"year": 2023}),
]


def create_index(store):
    return VectorStoreIndex.from_documents(
        DOCUMENTS,
        StorageContext.from_defaults(vector_store=store),
        embed_model=WordCountEmbedding(),
        transformations=[SentenceSplitter(tokenizer=str.split)],
    )


def get_source_ids(hits):
    return [hit.node.ref_doc_id for hit in hits]


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_reopened_index_retrieves_filters_and_deletes(path, metric):
    create_index(BitsieveVectorStore(path, metric=metric)).vector_store.close()
    index = VectorStoreIndex.from_vector_store(BitsieveVectorStore(path), WordCountEmbedding())
    first_hit, second_hit = index.as_retriever().retrieve("bread oven")
    assert (first_hit.text, first_hit.metadata) == (DOCUMENTS[2].text, {"year": 2022})
    assert first_hit.score == pytest.approx(1)
    assert second_hit.score < 0.5

    year_filter = MetadataFilters(filters=[MetadataFilter(key="year", value=2021, operator=">")])
    retriever = index.as_retriever(filters=year_filter, vector_store_kwargs={"exact": True})
    assert get_source_ids(asyncio.run(retriever.aretrieve("river"))) == ["sky", "bake"]
    assert get_source_ids(index.as_retriever(doc_ids=["dam"]).retrieve("comet")) == ["dam"]
    index.delete_ref_doc("sky")
    assert get_source_ids(retriever.retrieve("river")) == ["bake"]


def test_scores_match_the_default_store(path):
    actual_hits, expected_hits = (
        create_index(store).as_retriever(similarity_top_k=4).retrieve("comet river oven")
        for store in (BitsieveVectorStore(path), None)
    )
    assert [hit.score for hit in actual_hits] == pytest.approx([hit.score for hit in expected_hits])


def test_mmr_skips_a_near_duplicate(path):
    index = create_index(BitsieveVectorStore(path))
    assert sorted(get_source_ids(index.as_retriever().retrieve("beaver river"))) == ["dam", "swim"]
    retriever = index.as_retriever(
        vector_store_query_mode="mmr", vector_store_kwargs={"mmr_threshold": 0.3}
    )
    assert get_source_ids(retriever.retrieve("beaver river"))[1] == "bake"
    with pytest.raises(bitsieve.InvalidArgument, match="default or mmr"):
        index.as_retriever(vector_store_query_mode="hybrid").retrieve("river")


@pytest.fixture
def nodes():
    fields = [
        {"n": n, "tags": [tag for tag in "abc" if n >> "abc".index(tag) & 1]} for n in range(8)
    ]
    return [
        TextNode(id_=str(n), text="t", embedding=[1, n], metadata=entry)
        for n, entry in enumerate([*fields, {}])
    ]


def test_filters_match_the_reference_implementation(path, nodes):
    store = BitsieveVectorStore(path)
    store.add(nodes)
    conditions = [
        *(("n", operator, 3) for operator in ("==", "!=", ">", ">=", "<", "<=")),
        *(("n", operator, value) for operator in ("in", "nin") for value in ([1, 2], [])),
        *(("tags", operator, value) for operator in ("any", "all") for value in (["a", "c"], [])),
        ("tags", "contains", "b"),
    ]
    conditions = [MetadataFilter(key=k, operator=o, value=v) for k, o, v in conditions]
    generator = np.random.default_rng(0)
    for condition in conditions:
        for combinator in ("and", "or", "not"):
            for other_conditions in ([], [generator.choice(conditions)]):
                filters = MetadataFilters(
                    filters=[condition, *other_conditions], condition=combinator
                )
                is_match = build_metadata_filter_fn(lambda id_: nodes[int(id_)].metadata, filters)
                actual_ids = store.query(VectorStoreQuery([1, 1], 9, filters=filters)).ids
                assert sorted(actual_ids) == list(filter(is_match, map(str, range(9)))), filters


def test_get_nodes_delete_nodes_and_clear_select_the_right_rows(path, nodes):
    store = BitsieveVectorStore(path)
    assert store.query(VectorStoreQuery([1, 1])).ids == store.get_nodes() == []
    asyncio.run(store.async_add(nodes))
    assert store.get_nodes(["5", "nothing", "2"]) == [nodes[5], nodes[2]]
    assert store.query(VectorStoreQuery([1, 1], 9, node_ids=["7", "3"])).ids == ["3", "7"]
    range_filter = MetadataFilters(filters=[MetadataFilter(key="n", value=2, operator="<")])
    store.delete_nodes(["1", "2"], MetadataFilters(filters=[range_filter]))
    store.delete_nodes([])
    store.delete_nodes(["8"])
    with pytest.raises(bitsieve.InvalidArgument, match="clear deletes all"):
        store.delete_nodes()
    assert sorted(node.node_id for node in store.get_nodes()) == list("0234567")
    store.client.upsert(["plain"], [[1, 0]], ["from elsewhere"])
    assert store.get_nodes(["plain"])[0].text == "from elsewhere"
    store.clear()
    assert len(store.client) == 0


def join_filters(*filters, condition="and"):
    return MetadataFilters(filters=list(filters), condition=condition)


N_IS_3 = MetadataFilter(key="n", value=3)


@pytest.mark.parametrize(
    "filters",
    [
        join_filters(),
        join_filters(join_filters()),
        join_filters(join_filters(join_filters(condition="not"))),
        join_filters(N_IS_3, join_filters(), condition="or"),
        join_filters(join_filters(condition="or"), condition="not"),
        join_filters(MetadataFilter(key="n", operator="nin", value=[])),
        join_filters(MetadataFilter(key="tags", operator="all", value=[])),
        join_filters(MetadataFilter(key="tags", operator="any", value=[]), condition="not"),
    ],
)
def test_delete_nodes_rejects_filters_without_a_condition(path, nodes, filters):
    store = BitsieveVectorStore(path)
    store.add(nodes)
    with pytest.raises(bitsieve.InvalidArgument, match="clear deletes all"):
        store.delete_nodes(filters=filters)
    store.delete_nodes([], filters)
    assert len(store.client) == 9
    store.delete_nodes(["1"], filters)
    assert len(store.client) == 8


def test_empty_allow_lists_match_no_node(path, nodes):
    store = BitsieveVectorStore(path)
    store.add(nodes)
    assert store.query(VectorStoreQuery([1, 1], doc_ids=[])).ids == []
    assert store.get_nodes(filters=join_filters(join_filters(condition="or"))) == []
    store.delete_nodes(filters=join_filters(N_IS_3, join_filters()))
    assert len(store.client) == 8


@pytest.mark.parametrize("node_type", [ImageNode, IndexNode])
def test_retriever_finds_text_nodes_beside_docstore_nodes(path, nodes, node_type):
    def create_nodes(*ids):
        fields = {"index_id": "other"} if node_type is IndexNode else {}
        return [node_type(id_=id_, text="t", embedding=[-1, -1], **fields) for id_ in ids]

    def retrieve_ids(retriever):
        return [hit.node_id for hit in retriever.retrieve(QueryBundle("", embedding=[1, 0]))]

    store = BitsieveVectorStore(path)
    index = VectorStoreIndex(
        nodes + create_nodes("a", "b"),
        storage_context=StorageContext.from_defaults(vector_store=store),
        embed_model=WordCountEmbedding(),
        transformations=[lambda nodes: nodes],
    )
    early_retriever = index.as_retriever()
    index.insert_nodes(create_nodes("c"))
    assert retrieve_ids(early_retriever) == retrieve_ids(index.as_retriever()) == ["0", "1"]
    for node_ids in (["a"], ["c"], ["a", "b"], ["a", "b", "c"], ["4", "c"], ["missing"], []):
        retriever = VectorIndexRetriever(index, 20, node_ids=node_ids)
        assert set(retrieve_ids(retriever)) == set(node_ids) - {"missing"}
    for node_ids in (["a"], ["b", "c"]):
        index.delete_nodes(node_ids)
        assert retrieve_ids(index.as_retriever()) == ["0", "1"]


class WordEmbedding(BaseEmbedding):
    seed: int

    def _get_text_embedding(self, text):
        return WordEmbedder(self.seed)([text])[0].tolist()

    def _get_query_embedding(self, query):
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query):
        return self._get_text_embedding(query)


def test_store_rejects_the_model_that_a_migration_replaced(path, monkeypatch):
    old_model, new_model = WordEmbedding(seed=1), WordEmbedding(seed=2)

    def create_nodes(model):
        nodes = [TextNode(id_=text, text=text, metadata={"source": "web"}) for text in TEXTS]
        return model(nodes)

    def retrieve_text(store, model):
        index = VectorStoreIndex.from_vector_store(store, model)
        return index.as_retriever().retrieve(TEXTS[7])[0].text

    store = BitsieveVectorStore(path)
    store.add(create_nodes(old_model))
    db = store.client
    assert retrieve_text(BitsieveVectorStore(db, embed_model=old_model), old_model) == TEXTS[7]
    migrate_database(db, WordEmbedder(2))
    for call in (
        lambda: retrieve_text(store, old_model),
        lambda: store.add(create_nodes(old_model)),
        lambda: retrieve_text(BitsieveVectorStore(db, embed_model=old_model), old_model),
        lambda: BitsieveVectorStore(db).add(create_nodes(old_model)),
        lambda: BitsieveVectorStore(db).add(old_model([TextNode(text="w1")])),
        lambda: retrieve_text(BitsieveVectorStore(db), old_model),
        lambda: retrieve_text(BitsieveVectorStore(db, embed_model=new_model), old_model),
        lambda: BitsieveVectorStore(db, embed_model=new_model).add(create_nodes(old_model)),
    ):
        with pytest.raises(bitsieve.InvalidArgument, match="migration"):
            call()
    monkeypatch.setattr(Settings, "_embed_model", old_model)
    with pytest.raises(bitsieve.InvalidArgument, match="migration"):
        retrieve_text(BitsieveVectorStore(db), None)
    assert len(db) == len(TEXTS)
    monkeypatch.setattr(Settings, "_embed_model", new_model)
    BitsieveVectorStore(db).add(create_nodes(new_model))
    for arguments in ({}, {"embed_model": new_model}, {"verify_embedder": False}):
        assert retrieve_text(BitsieveVectorStore(db, **arguments), new_model) == TEXTS[7]


@pytest.mark.parametrize(
    ("operator", "negation", "value", "expected"),
    [("==", "!=", "a", "1357"), ("in", "nin", ["a", "b"], "123567")],
)
def test_equality_operators_match_list_members(path, nodes, operator, negation, value, expected):
    def get_ids(operator):
        filters = join_filters(MetadataFilter(key="tags", operator=operator, value=value))
        return {node.node_id for node in store.get_nodes(filters=filters)}

    store = BitsieveVectorStore(path)
    store.add(nodes)
    assert get_ids(operator) == set(expected)
    assert get_ids(negation) == set("012345678") - set(expected)


def test_indexes_with_store_nodes_override_retrieve_only_their_own_nodes(path, nodes):
    store = BitsieveVectorStore(path)
    store.add(nodes[2:])
    context = StorageContext.from_defaults(vector_store=store)
    options = {"storage_context": context, "embed_model": WordCountEmbedding()}
    index = VectorStoreIndex(nodes[:2], store_nodes_override=True, **options)
    for candidate in (index, VectorStoreIndex(index_struct=index.index_struct, **options)):
        retriever = candidate.as_retriever(similarity_top_k=9)
        hits = retriever.retrieve(QueryBundle("", embedding=[1, 0]))
        assert [hit.node_id for hit in hits] == ["0", "1"]


def test_store_resolves_a_relative_path_at_construction(tmp_path, monkeypatch, nodes):
    monkeypatch.chdir(tmp_path)
    store = BitsieveVectorStore("relative")
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    store.add(nodes)
    assert len(bitsieve.open(tmp_path / "relative", readonly=True)) == len(nodes)
