"""The changes that both the pages and the API can make, with their shared checks of access and of previews."""
