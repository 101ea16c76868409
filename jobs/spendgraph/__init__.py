"""Card transactions in; merchant, credit, recommendation and campaign tables out."""

__version__ = "0.2.0"
