"""Tuning a policy on a log: the most of a goal that keeps every guardrail."""
