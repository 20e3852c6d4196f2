import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule
from msgspec.structs import replace

from tests.support.records import START
from verdict.domain.clusters.lifecycle import ActiveVersion, validate
from verdict.domain.clusters.model import Cluster, ClusterError, Definition, Strategy, Version, VersionCounts
from verdict.domain.ports.embedder import EmbeddingModel

FITTED = VersionCounts(assigned=5, outlier=1)
MODEL = EmbeddingModel("mini", "abc")
KEYED = Cluster("clu_a", "billing", fitted_count=5)
BALL = Cluster("clu_b", centre=b"1234", radius=0.5, fitted_count=5)


def version(version_id="crv_1", parent=None, clusters=(KEYED, BALL), **fields):
    definition = Definition(Strategy.HYBRID, model=MODEL, **fields)
    return Version(
        version_id, parent, definition, definition.fingerprint, START, 6, FITTED, START, "ops", clusters
    )


class Operators(RuleBasedStateMachine):
    """The only model of the registry here is the list of switches that succeeded."""

    versions = Bundle("versions")

    def __init__(self):
        super().__init__()
        self.registry = ActiveVersion()
        self.history = []
        self.made = []
        self.thinned = set()

    @rule(
        target=versions, refit=st.booleans(), clusters=st.sampled_from([(KEYED,), (BALL,), (KEYED, BALL), ()])
    )
    def fit(self, refit, clusters):
        parent = self.history[-1] if refit and self.history else None
        self.made.append(version(f"crv_{len(self.made)}", parent, clusters))
        return self.made[-1]

    @rule(target_version=versions, happens=st.sampled_from([False, False, True]))
    def delete_a_fitted_trace(self, target_version, happens):
        if happens:
            self.thinned.add(target_version.version_id)

    @rule(
        chosen=versions,
        switch=st.sampled_from(["activate", "rollback"]),
        lag=st.sampled_from([0, 0, 0, 0, 1, -1]),
    )
    def switch(self, chosen, switch, lag):
        name, parent = chosen.version_id, chosen.parent_version_id
        refusals = {
            "generation_conflict": lag != 0,
            "rollback_target_not_activated": switch == "rollback" and name not in self.history,
            "parent_conflict": switch == "activate" and parent and self.history[-1] not in (parent, name),
            "coverage_changed": name in self.thinned,
            "validation_failed": not chosen.clusters,
        }
        validation = validate(replace(chosen, changed_count=int(name in self.thinned)), FITTED, MODEL)
        refused = None
        try:
            self.registry = self.registry.switched(switch, chosen, len(self.history) - lag, validation)
            self.history.append(name)
        except ClusterError as error:
            refused = error.code
        assert refused == next((code for code, applies in refusals.items() if applies), None)

    @invariant()
    def the_generation_counts_the_switches(self):
        assert self.registry.generation == len(self.history)

    @invariant()
    def only_the_last_one_switched_to_is_active(self):
        for name in (each.version_id for each in self.made):
            expected = (
                "active" if [name] == self.history[-1:] else "retired" if name in self.history else "preview"
            )
            assert self.registry.state_of(name) == expected


TestOperators = Operators.TestCase
TestOperators.settings = settings(max_examples=60, stateful_step_count=40)


@pytest.mark.parametrize(
    ("gate", "faulty", "counts", "model"),
    [
        ("structural", version(clusters=(replace(KEYED, fitted_count=0),)), FITTED, MODEL),
        ("structural", version(clusters=(replace(BALL, fitted_count=4),)), FITTED, MODEL),
        ("structural", version(clusters=(replace(BALL, radius=0.71),)), FITTED, MODEL),
        ("structural", version(clusters=(KEYED,) * 201), FITTED, MODEL),
        ("structural", version(clusters=(BALL,) * 251), FITTED, MODEL),
        ("coverage", replace(version(), changed_count=1), VersionCounts(assigned=5), MODEL),
        ("definition", replace(version(), definition_fingerprint="other"), FITTED, MODEL),
        ("definition", version(algorithm="older"), FITTED, MODEL),
        ("model", version(), FITTED, EmbeddingModel("mini", "retrained")),
        ("model", version(), FITTED, None),
    ],
)
def test_each_fault_fails_its_own_gate_alone(gate, faulty, counts, model):
    report = validate(faulty, counts, model)
    assert not report.passed
    assert [
        each for each in ("structural", "coverage", "definition", "model") if not getattr(report, each)
    ] == [gate]
