"""One renderer a format, and the differences between replies."""
