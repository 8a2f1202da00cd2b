"""Stand-ins that a new process imports from its path. Each installs the aliases, and makes way for ours."""
