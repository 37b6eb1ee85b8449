"""Outputs that were recorded elsewhere: grade, add, calibrate."""
