"""The public API: it validates arguments, translates labels to indices and returns result objects."""
