"""Getting runs done: splits, the plan of a sweep, its jobs, other hosts, and the records and their store."""
