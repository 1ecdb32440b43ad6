// The types bf16 and f16, and conversions to and from them that name their rounding.
#pragma once
#include "../../kernels/floats.cuh"
