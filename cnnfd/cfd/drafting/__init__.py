"""Drafting a machine file from one solution. `machine_file.draft` is the entry point."""
