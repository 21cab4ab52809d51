"""Runtime images: their names, their labels, and pushing them."""
