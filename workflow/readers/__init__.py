"""Converts scores from other tools into a study's tables."""
