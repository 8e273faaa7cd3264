"""What is kept on disk: machine files, case tables, datasets and output folders."""
