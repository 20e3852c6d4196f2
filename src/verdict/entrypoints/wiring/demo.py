"""The demo."""

from verdict.app.demo.loading import Demo
from verdict.entrypoints.wiring.clusters import build_clusters
from verdict.entrypoints.wiring.demo_judge import build_demo_evaluation
from verdict.entrypoints.wiring.explore import build_explore
from verdict.entrypoints.wiring.ingest import build_ingest
from verdict.entrypoints.wiring.monitor import build_monitors
from verdict.entrypoints.wiring.prices import build_prices
from verdict.entrypoints.wiring.store import Store


def build_demo(store: Store) -> Demo:
    return Demo(
        build_ingest(store, prices=build_prices()),
        build_explore(store),
        build_clusters(store),
        build_monitors(store),
        build_demo_evaluation(store),
    )
