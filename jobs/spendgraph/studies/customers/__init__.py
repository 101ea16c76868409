"""Torrens and Tabakovic: the purchase likelihood, beside its rivals."""
