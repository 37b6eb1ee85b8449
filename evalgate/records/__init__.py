"""The frozen data that passes between layers, and the files that keep it."""
