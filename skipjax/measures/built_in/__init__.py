"""The built-in measures, each declared by `@measure` on its function. `catalogue` lists these modules."""
