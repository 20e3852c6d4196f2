"""The use cases of the cluster registry."""
