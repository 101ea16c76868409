"""The credit paper's comparisons."""
