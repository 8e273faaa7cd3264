"""Job definitions, job files, the runner and its workers."""
