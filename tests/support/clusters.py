from tests.support.records import START, TENANT, trace
from verdict.app.clusters.fitting import FitRequest
from verdict.domain.clusters.model import Strategy
from verdict.domain.traces.model import INTENT_TAG

CUTOFF = START.replace(day=28)


def keyed(number, intent, **fields):
    return trace(number, **{**fields, "tags": {INTENT_TAG: intent, **fields.get("tags", {})}})


async def fit(store, strategy="explicit", tenant=TENANT, cutoff=CUTOFF, **request):
    """Semantic work uses the hash embedder unless `lexical=False`."""
    request = FitRequest(Strategy(strategy), cutoff=cutoff, **{"lexical": True, **request})
    return await store.clusters.fitting.fit(tenant, "ops", request)


async def activate(store, version_id, tenant=TENANT, switch="activate"):
    clusters = store.clusters
    generation = (await clusters.queries.overview(tenant)).generation
    return await clusters.lifecycle.switch(tenant, "ops", switch, version_id, generation)


async def fit_and_activate(store, strategy="explicit", tenant=TENANT, **request):
    """Returns the version's ID."""
    version_id = (await fit(store, strategy, tenant, **request)).version_id
    await activate(store, version_id, tenant)
    return version_id
