"""Merchant credit risk, with a fuzzy-integral SVM ensemble."""
