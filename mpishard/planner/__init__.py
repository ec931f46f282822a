"""Turns a change of layout into a schedule that can be printed and costed. Pure: no MPI, no data."""
