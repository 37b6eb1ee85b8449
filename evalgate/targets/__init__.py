"""The systems under test: one adapter a file."""
