"""One reader a file format, all giving zones."""
