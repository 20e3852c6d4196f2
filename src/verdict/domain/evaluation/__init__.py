"""Rules of judging: rubrics, samples, labels, and the statistics that make pass rates believable."""
