"""A private Docker engine with stand-in images, for hosts that have neither."""
