import pytest
from starlette.testclient import TestClient

from tests.support.primes import JUNE, MARCH, import_primes, published
from verdict.dashboard import create_app

COMPARE = """query ($reference: String, $current: String) {
  comparison(reference: $reference, current: $current, evaluator: "imported") {
    status
    cells { metric referenceValue currentValue pValue alert explanation { exampleTraces { model } } }
  }
}"""


def test_the_published_drift_comes_back(verdict_cli, shared, storage_url):
    import_primes(verdict_cli, shared, storage_url)
    sides = {"reference": f"request_model={MARCH}", "current": f"request_model={JUNE}"}
    with TestClient(create_app(storage=storage_url)) as web:
        found = web.post("/graphql", json={"query": COMPARE, "variables": sides}).json()["data"]["comparison"]
    cells = {cell["metric"]: cell for cell in found["cells"]}
    correct = cells["judge.correct.pass"]
    assert found["status"] == "ALERT" and cells["response_characters.low"]["alert"]
    assert (correct["referenceValue"], correct["currentValue"]) == pytest.approx((0.840, 0.511))
    assert correct["pValue"] == pytest.approx(
        published(shared)["fisher_two_sided_p_for_correct"], rel=0.01, abs=0
    )
    assert {each["model"] for each in correct["explanation"]["exampleTraces"]} == {JUNE}
