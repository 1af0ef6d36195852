"""What several packages need and no user does. Each module here is imported by itself, so that none loads the rest."""
