"""The recommenders, beside their rivals."""
