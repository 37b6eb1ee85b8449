"""Where code runs: git, checkouts, workspaces, services and processes."""
