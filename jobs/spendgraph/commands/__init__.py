"""One function for each command of cli.py."""
