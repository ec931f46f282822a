"""What a library may ask about the namespace."""

from typing import Any

import numpy as np

from mpishard.array_api.devices import Device, chosen

_NUMPY = np.__array_namespace_info__()


class Info:
    """The capabilities, devices and dtypes of the namespace. All devices have NumPy's dtypes."""

    def capabilities(self) -> dict[str, Any]:
        """Masks as indices, and shapes that the data decides, are supported."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        """That of the default mesh."""
        return chosen(None)

    def devices(self) -> tuple[Device, ...]:
        """The default one. Any other mesh may be given as a device too."""
        return (self.default_device(),)

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        """The dtype that an array of each kind gets if none is named."""
        chosen(device)
        return dict(_NUMPY.default_dtypes())

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        """The standard's dtypes by name, or those of one kind."""
        chosen(device)
        return dict(_NUMPY.dtypes(kind=kind))
