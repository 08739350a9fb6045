"""One package a paper: its experiments, toy problems, figures, claims and printed scores."""
