"""What compiled code needs at run time. Imports NumPy only."""
