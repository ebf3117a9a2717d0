"""The `jclf` command: arguments, exit codes, and the JAX settings that only a whole process may change."""
