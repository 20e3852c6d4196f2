"""What the pages and the API may do to a workspace, behind the same guards: who may, and after which preview."""
