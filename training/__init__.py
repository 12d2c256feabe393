"""What the built-in model is trained with. It is no part of the installed package."""
