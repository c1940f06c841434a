"""How a grid lies on the screen."""

from dataclasses import dataclass

import numpy as np
from nibabel.orientations import io_orientation

THICK = 2.0
"""A scan is shown in its own plane if its slices are this many times thicker than its pixels are wide."""

_LETTERS = ("LR", "PA", "IS")
_SCREEN = {
    0: ("Sagittal", ((0, 1), (2, -1), (1, -1))),
    1: ("Coronal", ((1, 1), (2, -1), (0, -1))),
    2: ("Axial", ((2, 1), (1, -1), (0, -1))),
}
"""By the RAS axis across the slices: the RAS axis and sign along which slices, rows and columns are counted."""


@dataclass(frozen=True)
class Plane:
    """The grid's axes that run across the slices, down the screen and to its right, and the sign of each."""

    name: str
    axes: tuple[int, ...]
    signs: tuple[int, ...]
    affine: np.ndarray
    shape: tuple[int, ...]
    oriented: bool

    @classmethod
    def of(cls, affine: np.ndarray, shape: tuple[int, ...], oriented: bool) -> Plane:
        """The radiological view of a grid, or the grid as it is stored where it has no orientation."""
        if not oriented:
            return cls("", (2, 1, 0), (1, 1, 1), affine, shape, False)
        ras_axis, sign = io_orientation(affine).astype(int).T
        grid_axis = np.argsort(ras_axis)
        spacing = np.linalg.norm(affine[:3, :3], axis=0)
        if shape.count(1) == 1:
            across = shape.index(1)
        elif spacing.max() >= THICK * np.median(spacing):
            across = int(spacing.argmax())
        else:
            across = int(grid_axis[2])
        name, screen = _SCREEN[ras_axis[across]]
        axes = tuple(int(grid_axis[ras]) for ras, _ in screen)
        signs = tuple(int(sign[axis] * wanted) for axis, (_, wanted) in zip(axes, screen, strict=True))
        return cls(name, axes, signs, affine, shape, True)

    def view(self, volume: np.ndarray) -> np.ndarray:
        """[X, Y, Z] as [slice, row, column], without a copy."""
        return volume.transpose(self.axes)[tuple(slice(None, None, sign) for sign in self.signs)]

    @property
    def view_affine(self) -> np.ndarray:
        """From (slice, row, column) to RAS mm."""
        to_grid = np.diag([0.0, 0.0, 0.0, 1.0])
        for position, (axis, sign) in enumerate(zip(self.axes, self.signs, strict=True)):
            to_grid[axis, position] = sign
            to_grid[axis, 3] = 0 if sign > 0 else self.shape[axis] - 1
        return self.affine @ to_grid

    @property
    def spacing(self) -> np.ndarray:
        """The step between slices, rows and columns."""
        return np.linalg.norm(self.view_affine[:3, :3], axis=0)

    @property
    def sides(self) -> dict[str, str]:
        """The patient's side at each edge of the screen, with further letters on an oblique scan."""
        if not self.oriented:
            return {}
        _, down, right = (self.view_affine[:3, :3] / self.spacing).T
        return {"left": _side(-right), "right": _side(right), "top": _side(-down), "bottom": _side(down)}

    def locate(self, point: np.ndarray) -> np.ndarray:
        """RAS mm as (slice, row, column)."""
        return np.linalg.solve(self.view_affine, [*point, 1.0])[:3]


def _side(direction: np.ndarray) -> str:
    order = np.argsort(-np.abs(direction))
    return "".join(_LETTERS[axis][int(direction[axis] > 0)] for axis in order if abs(direction[axis]) > 0.35)
