"""Neighbour search, sampling, local shape and clustering for point clouds."""

from .ops.spatial import dbscan, farthest_points, knn, local_pca, radius_neighbors

__all__ = ["dbscan", "farthest_points", "knn", "local_pca", "radius_neighbors"]
