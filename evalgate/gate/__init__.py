"""Pure decisions and statistics. Trials come from a callable; nothing here does I/O."""
