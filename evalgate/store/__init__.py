"""Everything kept in git or beside it: baselines, runs, checkouts."""
