"""Making trials and storing them: run, compare and their forecasts."""
