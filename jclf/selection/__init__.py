"""`sweep`, its default grids, and all that is read from its runs: metrics, intervals and findings."""
