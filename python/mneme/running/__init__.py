"""`mneme run`: a program, with saved replacements in place of its kernels."""
