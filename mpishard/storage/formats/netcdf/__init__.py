"""netCDF."""
