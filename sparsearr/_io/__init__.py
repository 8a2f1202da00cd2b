"""Files: our own format for tensors, and the point clouds of other programs."""
