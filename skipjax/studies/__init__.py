"""What the studies of sweeps and of certificates share: their file, and what decides their results."""
