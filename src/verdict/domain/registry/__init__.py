"""The cluster registry: immutable versions of a tenant's intents, and the rules of their life."""
