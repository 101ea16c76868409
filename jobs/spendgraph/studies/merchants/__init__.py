"""Bahrami et al.: merchant performance, and what shared embeddings reveal."""
