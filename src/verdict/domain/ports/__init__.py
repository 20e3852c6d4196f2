"""What the use cases need from the outside, one small protocol for each need."""
