"""Consent, customer profiles, segments and purchase likelihood."""
