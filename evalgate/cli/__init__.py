"""Flags, output and exit codes. Each command imports its work only when it runs."""
