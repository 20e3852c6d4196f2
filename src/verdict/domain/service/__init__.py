"""Unattended work: the schedule, and the notices that it sends."""
