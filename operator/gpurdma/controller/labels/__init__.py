"""Labels each Node from its report: the cache, the decision and the reconciler."""
