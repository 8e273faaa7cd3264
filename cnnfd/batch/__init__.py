"""Running independent items of work side by side. Nothing here knows what the work is."""
