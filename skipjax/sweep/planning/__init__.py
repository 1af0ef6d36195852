"""A study as the user writes it, made into jobs that each have an identity."""
