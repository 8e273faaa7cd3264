"""The three kinds of mesh. Each can pick out the few cells near a station without reading the rest."""
