"""Writing point clouds and meshes for other programs. docs/reference/files.md has the formats' rules."""
