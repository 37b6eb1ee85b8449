"""What a user writes in evalgate.toml, and how it is read."""
