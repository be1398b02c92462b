"""Random array programs, as Python source, for comparing two ways of running them."""
