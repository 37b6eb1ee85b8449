"""Trials: concurrency, retries, pacing and budgets."""
