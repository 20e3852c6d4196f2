"""GPT-4 in March and June 2023, from Chen, Zaharia and Zou (arXiv:2307.09009)."""

import json

MARCH, JUNE = "openaichat/gpt-4-0314", "openaichat/gpt-4-0613"
FLAGS = (
    "--format table --map prompt=query --map response=answer --map latency_s=latency --score correct=correct"
)


def import_primes(verdict_cli, shared, storage, path=None):
    path = path or shared / "samples/llm-drift/primes.csv"
    return verdict_cli.json("import", "file", path, *FLAGS.split(), "--storage", storage)


def published(shared):
    return json.loads((shared / "samples/llm-drift/expected.json").read_text())
