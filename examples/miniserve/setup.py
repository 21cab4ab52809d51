from setuptools import Extension, setup

setup(packages=["miniserve"], ext_modules=[Extension("miniserve._cpu", ["csrc/cpu.c"])])
