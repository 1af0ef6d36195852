"""How much data may be held in memory."""

from skipjax.errors import SkipjaxError

MAX_BYTES = 32 * 2**30


def refuse_if_huge(count: int, example_bytes: int) -> None:
    if count * example_bytes > MAX_BYTES:
        raise SkipjaxError(
            f"the data would take {count * example_bytes / 2**30:,.0f} GiB, past the limit of "
            f"{MAX_BYTES // 2**30} GiB; use fewer or smaller examples (for images, set data.resize)"
        )
