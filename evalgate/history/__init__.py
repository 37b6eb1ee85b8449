"""Stored runs: reading them, sharing them, and searching them for a break."""
