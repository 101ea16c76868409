"""The session, the warehouse and the runner: all I/O."""
