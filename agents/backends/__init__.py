"""Code that exists only for speed. Each kernel is tested against the plain torch version."""
