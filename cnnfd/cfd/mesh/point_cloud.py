"""The mesh of an export that has points but no faces."""

from dataclasses import dataclass

import numpy as np

from cnnfd.cfd.mesh.cells import Selection


@dataclass(frozen=True)
class PointCloud:
    """Points on a surface, with nothing to join them. They are triangulated when a plane is cut."""

    node_count: int
    is_volume = False
    cell_count = 0

    def sample_nodes(self) -> np.ndarray:
        """Return the indices of all the points, since a cloud is small enough to need no sampling."""
        return np.arange(self.node_count)

    def faces(self) -> Selection:
        """Return all the points, with no cells."""
        return Selection(self.sample_nodes(), [])
