"""Making a suite's trials, and the journal that keeps them."""
