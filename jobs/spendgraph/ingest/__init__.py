"""Sources to purchases, quarantine and the dimensions."""
