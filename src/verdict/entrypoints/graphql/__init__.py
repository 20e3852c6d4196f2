"""The GraphQL API, over the same use cases as the pages and the command line."""
