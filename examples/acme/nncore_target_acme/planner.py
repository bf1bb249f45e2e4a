"""A chip whose DMA wants every buffer to start a page."""

from collections.abc import Sequence

from nncore import api

PAGE = 256


def place_on_pages(buffers: Sequence[tuple[int, int, int]]) -> list[int]:
    """Each buffer is (first step, end step, bytes). The core's own search places whole pages."""
    in_pages = [(first, end, -(-size // PAGE)) for first, end, size in buffers]
    return [page * PAGE for page in api.place_buffers(in_pages)]


@api.hookimpl
def nncore_targets() -> list[api.Target]:
    return [api.Target("acme-paged", "Buffers on page boundaries", planner=place_on_pages, alignment=PAGE)]
