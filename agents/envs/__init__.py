"""Atari, the small tasks, external environments, and synchronous vectors of them."""
