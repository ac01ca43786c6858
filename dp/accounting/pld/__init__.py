"""The tightest accountant: it composes whole privacy loss distributions (PLDs).

`loss` makes one release's loss discrete and `curve` adds the losses up: `convolution` multiplies
the Fourier coefficients from `transform` and `waves`, and `tail` reads δ from the product. With the
Chernoff bounds in `chernoff`, they are what soundness rests on. `grid` and `query` only decide how
fast and how tight an answer is.
"""

from hushfed.dp.accounting.pld.accountant import PLDAccountant

__all__ = ["PLDAccountant"]
