"""The classifiers. Each is a frozen dataclass of settings with the verbs of `candidate.Candidate`."""
