"""Steps in where xarray would turn a sharded array into a plain one. Nothing here loads xarray."""
