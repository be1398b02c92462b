"""Faster ways to do what eager code does again and again. None of them changes a bit of a result.

- `calls` records the primitives of a library function, once it has seen the same call often.
- `large` does so for one primitive on large arrays, which also serves `grad` and `vmap`.
- `routine` runs such a record on NumPy, until that has taken as long as compiling it would.
- `restating` writes it in ops whose compiled code rounds exactly as NumPy does.
"""
