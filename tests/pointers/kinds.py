"""What the tests of pointers have in common."""

import tfptr

DTYPES = {
    tfptr.BytePointer: "i1",
    tfptr.ShortPointer: "i2",
    tfptr.CharPointer: "u2",
    tfptr.IntPointer: "i4",
    tfptr.LongPointer: "i8",
    tfptr.CLongPointer: "l",
    tfptr.SizeTPointer: "u8",
    tfptr.FloatPointer: "f4",
    tfptr.DoublePointer: "f8",
    tfptr.BoolPointer: "?",
}


class Tensor:
    """Has DLPack and no buffer, as PyTorch's tensors do."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
