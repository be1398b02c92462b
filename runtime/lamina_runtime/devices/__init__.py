"""GPUs, behind one interface: `gpu.Gpu`. `hardware` finds the real ones."""
