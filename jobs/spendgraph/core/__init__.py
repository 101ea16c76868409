"""What every domain shares: the vocabulary of the declarations, dates, errors and frames."""
