"""What to run: the tree, its suites and their inputs, and the base commit."""
