"""From a CFD file to fields on the planes: reading, cutting, resampling and checking."""
