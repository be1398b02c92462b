"""Faster ways to do what eager code does again and again. No result depends on which is taken.

- `calls` records the primitives of a library function, once it has seen the same call often.
- `large` does so for one primitive on large arrays, which also serves `grad` and `vmap`.
- `forms` replaces the large ops at which NumPy is poor, by their types alone.
- `routine` runs such a record on NumPy, until that has taken as long as compiling it would.
- `restating` writes it in ops whose compiled code rounds exactly as NumPy does.
"""
