import numpy as np
import onnxruntime as ort
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from radvqa.bundle.manifest import GraphSpec, Manifest, RetrievalSpec
from radvqa.bundle.spec import LogisticModel
from radvqa.bundle.tasks import RetrievalRankedSpec
from radvqa.imaging.preprocessing import Preprocessing
from radvqa.retrieval.cases import NEIGHBOR_COUNT, NO_INDEX, Case, build_label_table
from radvqa.retrieval.graph import Retriever
from radvqa.retrieval.reranking import rerank_candidates
from radvqa.retrieval.vector_index import VectorIndex, Whitening, compute_embeddings
from radvqa.tasks.probabilities import compute_neighbor_votes
from radvqa_training.export.service_graphs import build_service_graphs

FEATURE_COUNT = 24
LABELS = [f"label-{index}" for index in range(40)]
MANIFEST = Manifest(
    graphs={"image": GraphSpec(files={"fp32": "image.onnx"}, preprocessing=Preprocessing())},
    tasks={"diagnosis": RetrievalRankedSpec(graph="image")},
    retrieval=RetrievalSpec(graph="image"),
    radiology_gate=LogisticModel(weights=[0.5] * FEATURE_COUNT, bias=1),
)


def rerank(probabilities, similarities, **spec):
    spec = RetrievalSpec(graph="image", **spec)
    return rerank_candidates(np.array([probabilities]), np.array([similarities]), spec)[0].tolist()


def test_rerank_candidates_puts_the_nearest_case_first():
    assert rerank([0.2, 0.15, 0.1], [0.3, 0.7, 0.5], skip_above=0.6) == [1, 2, 0]


def test_rerank_candidates_keeps_a_classifier_with_most_of_the_top_five():
    assert rerank([0.4, 0.15, 0.1], [0.3, 0.7, 0.5], skip_above=0.6) == [0, 1, 2]


def test_rerank_candidates_ignores_distant_cases():
    assert rerank([0.1, 0.15, 0.2], [0.3, 0.7, 0.5], min_similarity=0.8) == [2, 1, 0]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.floats(0.001, 0.2), st.floats(-1, 1)), min_size=1, max_size=9), st.floats(0, 1))
def test_rerank_candidates_returns_the_five_most_probable(pairs, skip_above):
    probabilities, similarities = zip(*pairs, strict=True)

    indices = rerank(probabilities, similarities, skip_above=skip_above)

    assert len(set(indices)) == len(indices)
    assert sorted(probabilities[index] for index in indices) == sorted(probabilities)[-5:]


def test_neighbor_votes_split_a_partial_label_and_keep_the_prior_without_labels():
    table = build_label_table([Case("0", {"task": ["a", "b"]}), Case("1", {"task": ["c"]})], "task", "abc")
    priors = np.array([[0.1, 0.3, 0.6]] * 2)

    votes = compute_neighbor_votes(priors, table[[[0, 1], [NO_INDEX] * 2]], np.ones((2, 2)), temperature=0.1)

    np.testing.assert_allclose(votes, [[0.125, 0.375, 0.5], priors[1]])


def create_clustered_features(count):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(60, FEATURE_COUNT))
    return (centers[np.arange(count) % 60] + rng.normal(0, 0.3, (count, FEATURE_COUNT))).astype(np.float32)


def test_ivf_index_finds_the_exact_neighbors_after_a_round_trip(tmp_path):
    embeddings = compute_embeddings(create_clustered_features(2500), None)
    VectorIndex.build(embeddings, max_exact_values=1000).save(tmp_path)

    index = VectorIndex.load(tmp_path)
    indices, _ = index.search(embeddings[:50], 5)

    expected = np.argsort(-embeddings[:50] @ embeddings.T)[:, :5]
    assert not index.is_exact and len(index) == 2500
    assert np.mean([np.isin(*pair) for pair in zip(expected, indices, strict=True)]) >= 0.98
    np.testing.assert_allclose(index.get_vectors(np.array([7, 2499])), embeddings[[7, 2499]], atol=1e-3)


@pytest.mark.parametrize(
    ("case_count", "is_whitened", "is_exact"), [(300, True, True), (3, False, True), (1600, True, False)]
)
def test_retrieval_graph_matches_a_direct_computation(case_count, is_whitened, is_exact):
    rng, features = np.random.default_rng(1), create_clustered_features(case_count + 3)
    projection = rng.normal(size=(16, FEATURE_COUNT)).astype(np.float32)
    whitening = Whitening(features.mean(0), projection) if is_whitened else None
    embeddings = compute_embeddings(features, whitening)
    index = VectorIndex.build(embeddings[3:], whitening, max_exact_values=10**9 if is_exact else 0)
    case_labels = np.arange(case_count) % (len(LABELS) - 1)  # The last label has no case.
    cases = [Case("", {"diagnosis": [LABELS[label]]}) for label in case_labels]
    logits = rng.normal(size=(3, len(LABELS)))

    retriever = Retriever(MANIFEST, {"diagnosis": LABELS}, cases, index)
    session = ort.InferenceSession(retriever.graph_file, providers=["CPUExecutionProvider"])
    outputs = session.run(retriever.output_names, {"features": features[:3], **retriever.constants})
    result = retriever.complete_outputs(
        dict(zip(retriever.output_names, outputs, strict=True)), {"diagnosis": logits}
    )

    np.testing.assert_allclose(result.detector_logits[:, 0], features[:3].sum(1) / 2 + 1, atol=1e-4)
    for row, similarities in enumerate(embeddings[:3] @ index.get_vectors(np.arange(case_count)).T):
        neighbors = result.neighbor_indices[row]
        assert (
            neighbors[neighbors != NO_INDEX].tolist() == np.argsort(-similarities)[:NEIGHBOR_COUNT].tolist()
        )
        possible_candidates = [*np.argsort(-logits[row])[:5], *case_labels[neighbors[neighbors != NO_INDEX]]]
        for label in range(len(LABELS)) if is_exact else possible_candidates:
            expected = max(similarities[case_labels == label], default=0)
            assert result.label_similarities[row, label] == pytest.approx(expected, abs=1e-5)


def test_shipped_graphs_equal_the_generators_output():
    for graph_file, model in build_service_graphs().items():
        assert graph_file.read_bytes() == model.SerializeToString(), graph_file.name
