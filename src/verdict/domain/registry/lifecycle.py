"""Which version is active, and the only two ways in which that changes."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from verdict.domain.registry.errors import RegistryError
from verdict.domain.registry.gates import Validation
from verdict.domain.registry.version import Version

Switch = Literal["activate", "rollback"]
State = Literal["active", "retired", "preview"]


class Event(Struct, frozen=True):
    """Who did what: fit, refit, assign, rename or a switch. `generation` is the one that a switch began."""

    action: str
    actor: str
    occurred_at: datetime
    version_id: str | None = None
    cluster_id: str | None = None
    generation: int | None = None
    detail: str | None = None


class Registry(Struct, frozen=True):
    generation: int = 0
    active_version_id: str | None = None
    once_active: frozenset[str] = frozenset()

    def state_of(self, version_id: str) -> State:
        if version_id == self.active_version_id:
            return "active"
        return "retired" if version_id in self.once_active else "preview"

    def check(self, switch: Switch, version: Version, expected_generation: int) -> None:
        """The rules that need no validation, so that a doomed switch can be refused before any work."""
        if expected_generation != self.generation:
            raise RegistryError(
                "generation_conflict",
                f"The registry is at generation {self.generation}, not {expected_generation}. "
                "Inspect what is active, then try again",
            )
        if switch == "rollback":
            if version.version_id not in self.once_active:
                raise RegistryError(
                    "rollback_target_not_activated", f"{version.version_id} was never active. Activate it"
                )
        elif version.parent_version_id and self.active_version_id not in (
            version.parent_version_id,
            version.version_id,
        ):
            raise RegistryError(
                "parent_conflict",
                f"{version.version_id} is a refit of {version.parent_version_id}, but "
                f"{self.active_version_id} is active now. Refit again, or roll back",
            )

    def switched(
        self, switch: Switch, version: Version, expected_generation: int, validation: Validation
    ) -> "Registry":
        self.check(switch, version, expected_generation)
        if not validation.passed:
            raise RegistryError(
                "validation_failed" if validation.coverage else "coverage_changed",
                f"{version.version_id} cannot become active. {' '.join(validation.problems)}",
            )
        return Registry(self.generation + 1, version.version_id, self.once_active | {version.version_id})
