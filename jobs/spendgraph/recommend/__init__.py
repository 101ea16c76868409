"""Merchants that a customer has not tried yet."""
