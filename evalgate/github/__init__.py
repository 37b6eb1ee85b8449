"""GitHub's REST API and the Actions environment."""
