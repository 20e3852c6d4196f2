"""What a comparison can be grouped by."""

from verdict.domain.errors import InputError
from verdict.domain.filters import TAG_PREFIX, TEXT_FIELDS

PROVIDER_MODEL = "provider_model"


def grouping_field(name: str | None) -> str | None:
    """The label of the facts that a `group_by` value stands for."""
    if name in (None, "", "none"):
        return None
    if name == "cluster":
        return "cluster_id"
    if name in (PROVIDER_MODEL, *TEXT_FIELDS) or (name and name.startswith(TAG_PREFIX)):
        return name
    raise InputError(
        f"Cannot group by {name!r}. Use provider_model, cluster, tags.NAME or a text field such as service_name"
    )
