"""A tensor map's bytes are the driver's, and what the driver would refuse is refused by name."""

import json
import lzma
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tiletwin.hw.program.launches import TensorMap, View
from tiletwin.hw.program.tensor_map import ELEMENTS, SWIZZLE_MODES, TmaMap
from tiletwin.reference.base.errors import TiletwinError
from tiletwin.reference.base.gpus import GPUS

RECORDING = Path(__file__).parents[2] / "data" / "h100_tensor_maps.json.xz"
GOOD = TensorMap(View("x", np.dtype(np.float16), (100, 200), (400, 2)), (64, 64), 128)
BYTES = View.dense("x", np.dtype(np.uint8), (8, 192))


@pytest.mark.parametrize(
    ("of_array", "of_map", "message"),
    [
        ({"dtype": np.dtype(np.complex128)}, {}, "1, 2, 4 or 8 bytes"),
        ({"shape": (0, 200)}, {}, "each of size 1"),
        ({"shape": (), "strides": ()}, {}, "1 to 5 axes"),
        ({"offset": 8}, {}, "8 bytes past a multiple of 16"),
        ({"strides": (404, 2)}, {}, "stride of 404"),
        ({"strides": (-400, 2)}, {}, "stride of -400"),
        ({"strides": (16, 1600)}, {}, "contiguous"),
        ({}, {"box": 64}, "tuple of integers"),
        ({}, {"box": (64,)}, "each of the array's 2 axes"),
        ({}, {"box": (257, 64)}, "from 1 to 256"),
        ({}, {"box": (64, 4)}, "a multiple of 8"),
        ({}, {"box": (64, 128)}, "at most 128"),
        ({"dtype": np.dtype("f8"), "strides": (1600, 8)}, {"box": (256, 128)}, "shared memory has"),
        ({}, {"swizzle": 16}, "swizzle is 16"),
        ({}, {"fp4_padded": True}, "must be uint8"),
        ({}, {"element": "fp16"}, "element is 'fp16'"),
        ({}, {"element": "u16", "nan_fill": True}, "no NaN"),
        ({}, {"element_strides": (9, 1)}, "from 1 to 8"),
        ({}, {"atom": "32B", "swizzle": 0}, "with a swizzle of 128"),
        ({}, {"l2_promotion": 32}, "l2_promotion is 32"),
        (vars(BYTES), {"element": "b6x16_p32"}, "a box of 96 bytes"),
        (vars(BYTES), {"fp4_padded": True, "atom": "64B"}, "atoms of 16B or 32B"),
    ],
)
def test_a_map_that_breaks_one_rule_is_refused(of_array, of_map, message):
    GOOD.at(0)
    array = replace(GOOD.array, **of_array)
    with pytest.raises(TiletwinError, match=message):
        replace(GOOD, array=array, **of_map).at(array.offset)


def test_maps_have_the_bytes_that_an_h100s_driver_wrote_or_are_refused_as_there():
    def encoded(arguments):
        try:
            fields = TmaMap.tiled(**arguments)
            fields.check_gpu(GPUS["h100"])
        except TiletwinError:
            return None
        return fields.encode().hex()

    maps = json.loads(lzma.decompress(RECORDING.read_bytes()))["maps"]
    assert [encoded(arguments) for arguments, _ in maps] == [written for _, written in maps]


def test_a_map_has_its_arrays_type_wherever_tma_has_a_name_for_it():
    dtypes = ["f2", ml_dtypes.bfloat16, "f4", "f8", "i4", "i8", "i2", ml_dtypes.float8_e5m2]
    elements = [TensorMap(np.zeros(16, dtype), (16,)).at(0).element for dtype in dtypes]
    assert elements == ["f16", "bf16", "f32", "f64", "s32", "s64", "u16", "u8"]


def test_packed_types_need_blackwell():
    fields = TensorMap(BYTES, (8, 64), element="b4x16").at(0)
    fields.check_gpu(GPUS["b200"])
    with pytest.raises(TiletwinError, match="Choose a Blackwell"):
        fields.check_gpu(GPUS["h100"])


@pytest.mark.parametrize("element", ELEMENTS)
def test_every_field_survives_encoding(element):
    is_padded = "_p" in element
    fields = TmaMap.tiled(
        element=element,
        address=0x7F12_3456_7800,
        sizes=(128, 1 << 32, 3, 4, 5),
        strides=(1024, 0, (1 << 40) - 32, 1 << 36),
        box=(128 if is_padded else 32, 256, 1, 2, 3),
        element_strides=(1, 8, 2, 3, 4),
        swizzle_mode=0 if "64" in element else 4 if is_padded else len(SWIZZLE_MODES) - 2,
        l2_promotion=3,
        nan_fill="f" in element,
    )
    assert TmaMap.decode(fields.encode()) == fields
