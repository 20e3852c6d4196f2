from starlette.testclient import TestClient

from tests.support.primes import JUNE, MARCH, import_primes
from verdict.dashboard import create_app


def test_the_published_drift_shows_on_a_page(verdict_cli, shared, storage_url):
    import_primes(verdict_cli, shared, storage_url)
    models = {
        "reference": f"request_model={MARCH}",
        "current": f"request_model={JUNE}",
        "evaluator": "imported",
    }
    with TestClient(create_app(storage=storage_url)) as web:
        page = web.get("/dashboard/monitor/compare", params=models).text
        assert "84.0% → 51.1%" in page and "Response length" in page
        assert "Coverage of imported" in web.get("/dashboard/monitor/compare").text
        assert "Is 17077 a prime" in web.get("/dashboard/explore", params={"q": "17077"}).text
