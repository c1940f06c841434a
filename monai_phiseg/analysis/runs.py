"""Label maps as runs of voxels. Outlines have few, so this finds regions many times faster than `ndimage.label`."""

import itertools

import numpy as np
from scipy.sparse import coo_array, csgraph


class Runs:
    """The longest stretches of one foreground class along the last axis of [N, ...] label maps, in their order."""

    def __init__(self, masks: np.ndarray) -> None:
        self.shape = (len(masks), *(side + 1 for side in masks.shape[1:]))  # background parts the rows and planes
        padded = np.zeros(self.shape, masks.dtype)
        padded[tuple(map(slice, masks.shape))] = masks
        flat = padded.ravel()
        edges = np.append(0, 1 + np.flatnonzero(flat[1:] != flat[:-1]))
        kept = np.flatnonzero(flat[edges])
        self.starts, self.stops = edges[kept], edges[kept + 1]
        self.classes = flat[self.starts].astype(int)

    def regions(self) -> tuple[int, np.ndarray]:
        """How many connected regions of one class the maps hold, and each run's. Diagonal neighbours join."""
        strides = np.cumprod(self.shape[:1:-1])
        offsets = [np.dot(steps, strides) for steps in itertools.product((-1, 0, 1), repeat=len(strides))]
        count, region = len(self.starts), np.arange(len(self.starts))
        for offset in (each for each in offsets if each > 0):
            first = np.searchsorted(self.stops, self.starts + offset)
            touching = np.searchsorted(self.starts, self.stops + offset, "right") - first
            ours = np.repeat(np.arange(len(first)), touching)
            theirs = np.arange(len(ours)) + (first + touching - touching.cumsum())[ours]
            joins = (self.classes[ours] == self.classes[theirs]) & (region[ours] != region[theirs])
            pairs = region[ours[joins]], region[theirs[joins]]
            graph = coo_array((np.ones(len(pairs[0])), pairs), shape=(count, count))
            count, merged = csgraph.connected_components(graph, directed=False)
            region = merged[region]
        return count, region
