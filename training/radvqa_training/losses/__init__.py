"""Loss functions, one file for each technique."""
