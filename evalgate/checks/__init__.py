"""Does an output pass? One kind of check a file."""
