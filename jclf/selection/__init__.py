"""The sweep and everything read from it: splits, records, error estimates, findings and saved models."""
