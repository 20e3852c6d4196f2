"""Refusals that scripts can tell apart by a code."""

from typing import Literal

from verdict.domain.errors import InputError

Code = Literal[
    "unknown_version",
    "generation_conflict",
    "parent_conflict",
    "coverage_changed",
    "validation_failed",
    "rollback_target_not_activated",
    "no_active_registry",
    "model_path_required",
    "model_unavailable",
    "invalid_model_configuration",
    "explicit_cluster_limit",
    "fit_candidate_limit",
    "invalid_limit",
    "invalid_request",
]


class RegistryError(InputError):
    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code
