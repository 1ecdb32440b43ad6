"""Arrays that offer one protocol and nothing else, as a library that we do not know would."""


class DLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDLPack(DLPack):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


class ArrayMethod:
    def __init__(self, array, copies=False):
        self._give = array.copy if copies else array.view

    def __array__(self, dtype=None, copy=None):
        return self._give()


class CudaInterface:
    def __init__(self, array):
        self.__cuda_array_interface__, self._keep = array.__cuda_array_interface__, array
