"""The theme, styles and axes of all figures, the diagnostics, and the page. Imports no paper."""
