"""Holding a change to its baseline: check, baseline, accept and the pre-push hook."""
