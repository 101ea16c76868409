"""A seeded, simulated bank."""
