"""What the use cases need from outside: a repository for each subject, and judges, embedders, prices and files."""
