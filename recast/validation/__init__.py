"""The figures and numbers of arXiv:1805.10730, remade."""
