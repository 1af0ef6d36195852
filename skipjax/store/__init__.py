"""What a sweep keeps on disk. Users read it through `skipjax.sweep.Results`."""

__all__: list[str] = []
