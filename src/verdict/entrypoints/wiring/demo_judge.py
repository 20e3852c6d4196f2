"""The demo's scripted judge."""

from verdict.adapters.judges.fake import FakeProvider
from verdict.app.evaluation.demo import DemoEvaluation
from verdict.app.evaluation.judge import Judge
from verdict.app.evaluation.planning import Bench
from verdict.domain.demo import judge as script
from verdict.domain.evaluation.settings import JudgeSettings, PipelineConfig, RunLimits, Sampling
from verdict.domain.judgment import FAKE_PROVIDER
from verdict.entrypoints.wiring.evaluation import build_labelling
from verdict.entrypoints.wiring.judges import build_judge_prices
from verdict.entrypoints.wiring.pipeline import build_pipeline
from verdict.entrypoints.wiring.store import Store


def build_demo_evaluation(store: Store) -> DemoEvaluation:
    judge = Judge(FakeProvider(script.scripted_reply), script.MODEL, script.RUBRIC)
    bench = Bench(judge, build_judge_prices(JudgeSettings(FAKE_PROVIDER)))
    config = PipelineConfig(
        sampling=Sampling(sample_rate=script.SAMPLE_RATE), limits=RunLimits(concurrency=256)
    )
    return DemoEvaluation(build_pipeline(store, config, bench=bench), build_labelling(store))
