from pathlib import Path

import numpy as np
import pytest

from tests.support.models import minilm
from verdict.domain.clusters.model import ClusterError
from verdict_eval.clustering import FrozenMiniLMEmbedder, HashingEmbedder

QUESTION, SAME_MEANING, SAME_WORDS = (
    "I want my money back",
    "Please issue a refund",
    "I want my back massaged",
)


def test_hashing_is_lexical_and_says_so():
    embedder = HashingEmbedder()
    question, same_meaning, same_words = embedder.embed([QUESTION, SAME_MEANING, SAME_WORDS])
    assert question @ same_words > question @ same_meaning
    assert "lexical" in embedder.model.label


def test_hashing_gives_any_text_a_unit_vector():
    vectors = HashingEmbedder().embed(["", "?!", "退款在哪里", "\ud800", "word " * 10_000])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert HashingEmbedder().embed([]).shape == (0, vectors.shape[1])


def test_minilm_follows_meaning():
    question, same_meaning, same_words = minilm().embed([QUESTION, SAME_MEANING, SAME_WORDS])
    assert question @ same_meaning > question @ same_words
    assert minilm().embed([]).shape == (0, 384)


def test_a_folder_with_the_pinned_weights_is_the_same_model():
    expected = minilm().embed([QUESTION])
    from huggingface_hub import hf_hub_download

    from verdict.adapters.embeddings import _MINILM_REVISION, MINILM

    weights = hf_hub_download(MINILM.name, "model.safetensors", revision=_MINILM_REVISION)
    copy = FrozenMiniLMEmbedder(Path(weights).parent)
    assert copy.model == minilm().model
    assert copy.embed([QUESTION]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "code"), [("absent", "model_unavailable"), ("", "invalid_model_configuration")]
)
def test_a_folder_without_a_model_is_refused(tmp_path, name, code):
    with pytest.raises(ClusterError) as refusal:
        _ = FrozenMiniLMEmbedder(tmp_path / name).model
    assert refusal.value.code == code
