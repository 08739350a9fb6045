"""The built-in studies, study files, and run specs."""
