"""The demo's scripted judge."""

from verdict.adapters.judges.providers import FakeProvider
from verdict.app.demo import judge as script
from verdict.app.demo.judge import DemoEvaluation
from verdict.app.scores.judge import Judge
from verdict.app.scores.pipeline import JudgeSetup
from verdict.domain.scores.model import FAKE_PROVIDER
from verdict.domain.scores.planning import JudgeSettings, PipelineConfig, RunLimits, Sampling
from verdict.entrypoints.wiring.evaluation import build_labelling
from verdict.entrypoints.wiring.judges import build_judge_prices
from verdict.entrypoints.wiring.pipeline import build_pipeline
from verdict.entrypoints.wiring.store import Store


def build_demo_evaluation(store: Store) -> DemoEvaluation:
    judge = Judge(FakeProvider(script.scripted_reply), script.MODEL, script.RUBRIC)
    bench = JudgeSetup(judge, build_judge_prices(JudgeSettings(FAKE_PROVIDER)))
    config = PipelineConfig(
        sampling=Sampling(sample_rate=script.SAMPLE_RATE), limits=RunLimits(concurrency=256)
    )
    return DemoEvaluation(build_pipeline(store, config, bench=bench), build_labelling(store))
