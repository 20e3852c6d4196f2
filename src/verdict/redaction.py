"""Best-effort removal of secrets and personal data from text and JSON-compatible values."""

from verdict.domain.redaction import RedactionRules, redact, redact_value

__all__ = ["RedactionRules", "redact", "redact_value"]
