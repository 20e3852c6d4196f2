"""The tables of judging and labelling."""
