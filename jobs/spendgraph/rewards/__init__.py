"""The books: campaign versions, reward entries and statements. They are only ever added to."""
