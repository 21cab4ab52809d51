"""Programs that run inside the build's containers.

They import only each other, by relative name, because they are copied there without vbuild.
"""
