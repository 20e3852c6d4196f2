"""Removes secrets and personal data. `docs/redaction.md` says what is and is not covered."""

from verdict.domain.redaction.policy import RedactionPolicy, RedactionRules
from verdict.domain.redaction.redactor import Redactor, redact, redact_value

__all__ = ["RedactionPolicy", "RedactionRules", "Redactor", "redact", "redact_value"]
