"""The frozen data that passes between layers and is stored."""
