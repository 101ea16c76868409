"""The papers' comparison tables, audits, plots and the export. No scheduled job imports them."""
