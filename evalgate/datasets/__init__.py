"""Dataset files in, cases out."""
