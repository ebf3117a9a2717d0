"""The data sets that `jclf.load` knows by name."""
