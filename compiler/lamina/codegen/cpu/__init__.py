"""How kernels and control flow run on a CPU: schedules, vector loops, tiles and threads."""
