from importlib.util import find_spec

from tests.support.needs import missing
from verdict_eval.clustering import SentenceTransformerEmbedder


def minilm():
    """The real pinned model, loaded once in a process."""
    if not find_spec("sentence_transformers"):
        missing("the semantic extra is not installed")
    return SentenceTransformerEmbedder()
