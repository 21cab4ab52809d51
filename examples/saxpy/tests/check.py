from saxpy import device, saxpy

assert saxpy(2, range(1000), [1] * 1000) == [2 * i + 1 for i in range(1000)]
print("saxpy is right on", device())
