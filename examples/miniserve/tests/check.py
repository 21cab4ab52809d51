import miniserve

assert miniserve.scale(3, 1.5) == 4.5
