"""A CI gate for LLM applications."""
