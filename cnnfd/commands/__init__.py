"""One module a job: its settings, a `run` that wires the other folders together, and a `show`.

A job imports what is heavy inside `run`, so that the command line starts quickly.
"""
