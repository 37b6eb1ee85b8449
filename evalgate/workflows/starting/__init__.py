"""A first look, and a first project: demo, init."""
