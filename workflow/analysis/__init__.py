"""Scores, statistics and verdicts from the tidy tables. Imports no paper, plotting or torch."""
