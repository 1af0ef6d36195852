"""Certificates that are stored in a folder, where anyone can check them. `bounds` has the inequalities."""
