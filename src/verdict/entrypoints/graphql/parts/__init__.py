"""The schema's types and resolvers, by subject. Each decodes, calls a use case and returns what it gave."""

from verdict.entrypoints.graphql.parts import (  # noqa: F401
    clusters,
    comparisons,
    evaluation,
    jobs,
    judging,
    keys,
    monitors,
    prompts,
    releases,
    replays,
    requests,
    runs,
    schedule,
    scores,
    sources,
    traces,
)
