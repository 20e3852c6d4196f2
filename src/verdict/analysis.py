"""Deterministic findings about an agent run."""

from verdict.domain.runs.findings import AnalysisPolicy, Finding, RunAnalysis, Severity, analyze_agent_run

__all__ = ["AnalysisPolicy", "Finding", "RunAnalysis", "Severity", "analyze_agent_run"]
