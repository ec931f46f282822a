"""One module or folder for each format, behind one interface."""
