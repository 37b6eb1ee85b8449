"""Reading and sharing stored runs: show, diff, history, bisect, sync."""
