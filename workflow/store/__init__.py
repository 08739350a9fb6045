"""Paths of runs and tables, their completion state, and aggregation."""
