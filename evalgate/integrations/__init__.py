"""GitHub and git's hooks."""
