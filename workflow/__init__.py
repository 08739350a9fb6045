"""From a study to its findings."""
