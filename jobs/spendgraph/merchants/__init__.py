"""The co-customer graph and merchant performance (Bahrami et al., 2023)."""
