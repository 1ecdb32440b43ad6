// TMA, with the mbarriers that it reports to. The tensor map gives the box, so any tile will do.
#pragma once
#include "../../kernels/mbarrier.cuh"
#include "../../kernels/tma.cuh"

// Starts to copy the box whose corner is at column x and row y. `barrier` counts its bytes.
INLINE void tma_load(uint32_t destination, const TensorMap& map, int x, int y, uint32_t barrier) {
  tma_load<false>({map, barrier}, destination, x, y);
}

// The same, to each CTA of the cluster that has its bit in `ranks`, and to each one's `barrier`.
INLINE void tma_multicast(uint32_t destination, const TensorMap& map, int x, int y,
                          uint32_t barrier, uint16_t ranks) {
  tma_load<true>({map, barrier, ranks}, destination, x, y);
}
