// Blackwell's tensor core and its tensor memory.
//
// PTX spells the kind of MMA in the instruction, so define MMA_KIND before including this: "f16",
// say, or "mxf8f6f4.block_scale" with HAS_SCALES. For pairs of CTAs, define CTA_GROUP as 2.
#pragma once
#ifndef MMA_KIND
#define MMA_KIND "f16"
#endif
#ifndef CTA_GROUP
#define CTA_GROUP 1
#endif
#ifndef CLUSTER_SIZE
#define CLUSTER_SIZE CTA_GROUP
#endif
#include "../../kernels/blackwell/tcgen05.cuh"

// For `describe`: a tile whose rows are 128 bytes of K, swizzled, and a 512-byte atom of scales.
constexpr uint64_t TILE_OF_128_BYTE_ROWS = 0x4000404000000000;
constexpr uint64_t ATOM_OF_SCALES = 0x400800000000;
