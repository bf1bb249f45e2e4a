"""Tightly coupled memory beside external RAM and flash. It is off until `--memory tcm=SIZE` says how much there is."""

from nncore import api


def with_tcm(macs_per_cycle: float) -> api.Hierarchy:
    """The bandwidths are typical of a 16-bit SDRAM and of quad SPI flash. They only steer the tiler."""
    return api.Hierarchy(
        (
            api.Memory("tcm", 0, bandwidth=4, setup=20, holds_constants=False),
            api.Memory("ram", None, bandwidth=0.5, setup=40, addressable=True, holds_constants=False),
            api.Memory("flash", None, bandwidth=0.25, setup=40, addressable=True, writable=False),
        ),
        macs_per_cycle=macs_per_cycle,
        grain=(2, 4),
    )
