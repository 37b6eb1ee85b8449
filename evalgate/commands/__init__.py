"""What each command does. A command's further files start with its name."""
