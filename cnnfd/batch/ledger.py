"""Another name for `failures.explain_failure`."""

from cnnfd.batch.failures import explain_failure as diagnosis

__all__ = ["diagnosis"]
