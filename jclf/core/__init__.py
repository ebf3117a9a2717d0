"""The mathematics: pure functions of arrays, with no files and no label names.

Read in this order: `activations`, `losses`, `logistic`, `backprop`, `perceptron`, `solvers`, `training`,
`distances`. `packed` and `search` are the fast paths, and are tested against those plain versions.
"""
