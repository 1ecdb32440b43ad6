// Blackwell's matmul and SwiGLU, dense or block-scaled. It has been compiled and simulated, but has
// not run on a Blackwell GPU.
//
//   scheduler warp ---CLC ring---> every warp below: which tile is next
//
//   load warp              MMA warp                     four epilogue warps        bias warp
//   TMA fills a stage ---> one thread issues MMAs  ---> tensor memory to the  <--- (SwiGLU only)
//                  input   into tensor memory  accumulator   output           bias
//
// The sums never pass through the MMA warp's registers, so with two accumulators the epilogue of
// one tile overlaps the main loop of the next. With CTA_GROUP 2, two CTAs share each MMA: both load
// half of A and half of B, and the even one issues for both.
//
// Every constant in capitals comes from BlockScaledSmem or SwiGLUKernelConstants, by way of
// hw/lowering/blackwell.py.
#include "blackwell/drain.cuh"
#include "blackwell/operands.cuh"

// The first CTA of the cluster asks for the cluster's next tile.
INLINE void request_tiles(uint32_t shared, const Cta& cta, const Groups& groups) {
  Ring<THROTTLE> throttle{shared};
  Ring<CLC> requests{shared};
  Schedule schedule{{shared}, cta, groups};
  do {
    // A tile taken early would wait here while other SMs run dry.
    throttle.wait_full();
    mbarrier_arrive(throttle.empty());
    throttle.advance();

    requests.wait_empty();
    if (lane_index() < CLUSTER_SIZE) {
      mbarrier_arrive_expect_tx_in(requests.full(), lane_index(), CLC.expected_bytes);
    }
    if (elect_one()) clc_try_cancel(response_of(requests), requests.full());
    requests.advance();
  } while (schedule.advance());

  // The whole cluster arrives on our barriers, so our shared memory must outlive the last arrival.
  for (int stage = 0; stage < CLC.stages; ++stage, requests.advance()) {
    requests.wait_empty();
  }
}

INLINE void load_tiles(uint32_t shared, const Cta& cta, const Groups& groups,
                       const OperandMaps& maps, int k_groups) {
  Ring<THROTTLE> throttle{shared};
  Ring<INPUT> input{shared};
  Schedule schedule{{shared}, cta, groups};
  do {
    if (THROTTLE.stages > 0 && cta.rank == 0) {
      throttle.wait_empty();
      mbarrier_arrive(throttle.full());
      throttle.advance();
    }

    const Tile tile = schedule.tile();
    if (!tile.exists) continue;
    const int b_row = tile.column + cta.rank_in_pair * BN;
    for (int group = 0; group < k_groups; ++group, input.advance()) {
      input.wait_empty();
      if (!elect_one()) continue;

      // The leader's barrier counts the bytes of both CTAs, since its MMA reads both.
      const uint32_t full = address_in(cta.leader, input.full());
      if (cta.leads()) mbarrier_arrive_expect_tx(input.full(), INPUT.expected_bytes);
#pragma unroll
      for (int i = 0; i < K_GROUP_SIZE; ++i) {
        const Slot slot{shared, input.stage * K_GROUP_SIZE + i, full, tile.group.matrix};
        const int k_tile = group * K_GROUP_SIZE + i;
        load_rows<A>(maps.a, slot, tile.row, k_tile, cta.across, cta.sharers_of_a());
        load_rows<B>(maps.b, slot, b_row, k_tile, cta.down / CTA_GROUP, cta.sharers_of_b());
        if constexpr (HAS_SCALES) {
          load_scales<A>(maps.sfa, slot, tile.down, k_tile);
          load_scales<B>(maps.sfb, slot, tile.across, k_tile);
        }
      }
    }
  } while (schedule.advance());

  // The MMAs of other CTAs arrive on our barriers, so we stay until the last of them has.
  for (int stage = 0; stage < INPUT.stages; ++stage, input.advance()) {
    input.wait_empty();
  }
}

INLINE void multiply_tiles(uint32_t shared, uint32_t tmem, const Cta& cta, const Groups& groups,
                           int k_groups) {
  Ring<INPUT> input{shared};
  Ring<ACCUMULATOR> accumulator{shared};
  Schedule schedule{{shared}, cta, groups};
  do {
    if (!cta.leads()) continue;
    if (!schedule.tile().exists) continue;
    accumulator.wait_empty();
    const uint32_t d = tmem + accumulator.stage * ACCUMULATOR_COLUMNS;

    for (int group = 0; group < k_groups; ++group, input.advance()) {
      input.wait_full();
      tcgen05_fence_after_sync();  // follow the epilogue's loads, and the scales' last readers
      if (!elect_one()) continue;
#pragma unroll
      for (int i = 0; i < K_GROUP_SIZE; ++i) {
        multiply_slot(shared, tmem, input.stage * K_GROUP_SIZE + i, d, group > 0 || i > 0);
      }
      // Nobody waits for an MMA here. The tensor core itself frees the stage when it is done.
      tcgen05_commit(input.empty(), cta.suppliers());
    }
    if (elect_one()) tcgen05_commit(accumulator.full(), cta.pair());
    accumulator.advance();
  } while (schedule.advance());

  // A pair frees its tensor memory together, once both epilogues have finished with it.
  mbarrier_wait(shared + TMEM_RELEASE_OFFSET, 0);
  tmem_free(tmem, TMEM_COLUMNS);
}

INLINE uint32_t values_of(const Ring<BIAS_RING>& ring) {
  return ring.shared + BIAS_OFFSET + ring.stage * BIAS_BYTES;
}

// Each lane fetches a few of the tile's bias values, and interleaves them as TMA does the weights.
INLINE void load_biases(uint32_t shared, const Cta& cta, const Groups& groups,
                        const Output& output) {
  Ring<BIAS_RING> ring{shared};
  Schedule schedule{{shared}, cta, groups};
  do {
    const Tile tile = schedule.tile();
    if (!tile.exists) continue;
    if (lane_index() < BIAS_RING.full_arrivals) {
      const Epilogue epilogue(output, tile.group);
      const int first = (SWAPPED ? tile.row : tile.column) + lane_index() * BIAS_PER_LANE;
      Run<BIAS, BIAS_PER_LANE> run = {};
#pragma unroll
      for (int i = 0; i < BIAS_PER_LANE; ++i) {
        const int n = first / 2 + i / 2;
        if (n < output.columns) run.values[i] = epilogue.bias.at(i % 2, n);
      }
      ring.wait_empty();
      shared_at<decltype(run)>(values_of(ring) + lane_index() * sizeof(run)) = run;
      mbarrier_arrive(ring.full());
    }
    ring.advance();
  } while (schedule.advance());
}

INLINE void store_tiles(uint32_t shared, uint32_t tmem, const Cta& cta, const Groups& groups,
                        const TensorMap& map, const Output& output) {
  constexpr int STEPS = ACCUMULATOR_WIDTH / DRAIN_WIDTH;
  const bool sends = threadIdx.x == 0;
  Drain drain;
  int output_tile = 0;
  Ring<ACCUMULATOR> accumulator{shared};
  Ring<BIAS_RING> bias{shared};
  Schedule schedule{{shared}, cta, groups};
  do {
    const Tile tile = schedule.tile();
    if (RAGGED && threadIdx.x < WARP_THREADS) {
      const int64_t down = gridDim.x;
      clear_unused_rows(output, groups, tile.across * down + tile.down, gridDim.y * down);
    }
    if (!tile.exists) continue;
    const Epilogue epilogue(output, tile.group);
    if constexpr (BIAS_RING.stages > 0) bias.wait_full();
    accumulator.wait_full();
    tcgen05_fence_after_sync();  // our loads must follow the MMAs

#pragma unroll 1
    for (int step = 0; step < STEPS; ++step) {
      drain.start_loading(tmem + accumulator.stage * ACCUMULATOR_COLUMNS, step);
      tmem_wait_for_loads();
      if (step == STEPS - 1) {  // all is in registers, so the next MMAs need not wait for a store
        tcgen05_fence_before_sync();
        mbarrier_arrive_in(accumulator.empty(), cta.leader);
      }

      const int column = tile.column + Drain::step_column(step, drain.fold);
      const Position corner = position_of(tile.row, column);
      drain.convert();
      if constexpr (GATED) drain.finish_gated(epilogue, corner, values_of(bias), step);
      else drain.finish(epilogue, corner);

      if constexpr (STAGED) {
        const uint32_t staged = shared + OUTPUT_OFFSET + output_tile * OUTPUT_TILE_BYTES;
        output_tile ^= 1;
        if (sends) tma_store_wait_read<1>();  // the store before last has read this tile...
        epilogue_sync();                      // ...and now we all know
        drain.stage(staged);
        fence_proxy_async();
        epilogue_sync();
        if (sends) {
          Drain::send_boxes(map, staged, tile, step);
          tma_store_commit();
        }
      } else {
        drain.store(epilogue, corner);
      }
    }
    if constexpr (BIAS_RING.stages > 0) mbarrier_arrive(bias.empty());
    bias.advance();
    accumulator.advance();
  } while (schedule.advance());

  for (int i = 0; i < CTA_GROUP; ++i) {
    mbarrier_arrive_in(shared + TMEM_RELEASE_OFFSET, cta.leader + i);
  }
  if (STAGED && sends) tma_store_wait_read<0>();  // shared memory goes away with the CTA
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void blackwell_matmul(
    const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map,
    const __grid_constant__ TensorMap sfa_map, const __grid_constant__ TensorMap sfb_map,
    const __grid_constant__ TensorMap out_map,  // a variant that needs no such map ignores it
    const Output output, const Groups groups, const int k_groups) {
  extern __shared__ __align__(1024) uint8_t memory[];
  const uint32_t shared = shared_address(memory);
  const int warp = warp_index();
  const Cta cta;

  if constexpr (CTA_GROUP == 2) cluster_sync_relaxed();  // a pair allocates once both have started
  if (warp == MMA_WARP) tmem_allocate(shared + TMEM_ADDRESS_OFFSET, TMEM_COLUMNS);
  if (warp == LOAD_WARP && elect_one()) {
    prefetch_tensor_map(a_map);
    prefetch_tensor_map(b_map);
    Ring<INPUT>{shared}.initialise();
    Ring<ACCUMULATOR>{shared}.initialise();
    Ring<CLC>{shared}.initialise();
    Ring<THROTTLE>{shared}.initialise();
    Ring<BIAS_RING>{shared}.initialise();
    mbarrier_init(shared + TMEM_RELEASE_OFFSET, TMEM_RELEASE_ARRIVALS);
    fence_mbarrier_init();
  }
  cluster_sync();  // nobody may use a barrier or tensor memory, here or in a peer, before it exists
  const uint32_t tmem = shared_at<uint32_t>(shared + TMEM_ADDRESS_OFFSET);

  if (warp == SCHEDULER_WARP) {
    if (CLC.stages > 0 && cta.rank == 0) request_tiles(shared, cta, groups);
  } else if (warp == LOAD_WARP) {
    load_tiles(shared, cta, groups, {a_map, b_map, sfa_map, sfb_map}, k_groups);
  } else if (warp == MMA_WARP) {
    multiply_tiles(shared, tmem, cta, groups, k_groups);
  } else if (warp == BIAS_WARP) {
    if constexpr (BIAS_RING.stages > 0) load_biases(shared, cta, groups, output);
  } else {
    store_tiles(shared, tmem, cta, groups, out_map, output);
  }
}
