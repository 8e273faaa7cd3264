"""Questions put to a `Model`, answered with tables. No files and no ranks."""
