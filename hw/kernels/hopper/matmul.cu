// Hopper's matmul. Each CTA stays resident and computes one BM x BN tile after another.
//
//   producer warpgroup                     consumer warpgroups
//   wait until a stage is empty            wait until a stage is full
//   have TMA fill it            --ring-->  wgmma on it, and release it
//   (run ahead into the next tile)         at the end of K, store the tile
//
// The headers hold the variants: how tiles are dealt out (scheduler, stream_k, ping_pong), how a
// split K is added up (cluster_sum), the loop over K, and the way out (tile_store).
//
// Every constant in capitals comes from reference/kernels/hopper/plan.py, by way of hw/lowering/hopper.py.
#include "hopper/cluster_sum.cuh"
#include "hopper/consumer.cuh"
#include "hopper/ping_pong.cuh"
#include "hopper/stream_k.cuh"
#include "hopper/tile_store.cuh"

// Each of these defines multiply(), the consumer's loop over K. Only the chained one has
// registers left for a held tile, and so uses its last argument.
#if WIDENING
#include "hopper/loop_widening.cuh"
#elif PROMOTED
#include "hopper/loop_promoted.cuh"
#else
#include "hopper/loop_chained.cuh"
#endif

struct TensorMaps {
  TensorMap a, b;
  TensorMap a_scales, b_scales, zero_points, out;  // each unused unless the plan has it
};

// One warp keeps the ring full, and one of its lanes speaks to TMA.
INLINE void produce(StageRing ring, auto schedule, const TensorMaps& maps) {
  const Work& work = schedule.work;
  // The CTAs in a row of the team share their A tile, and those in a column their B tile.
  const int down = Scheduler::rank_down(), across = Scheduler::rank_across();
  const int team = first_rank_of_team();
  uint16_t my_row = 0, my_column = 0;
  for (int i = 0; i < CLUSTER_N; ++i) my_row |= 1 << (team + down + i * CLUSTER_M);
  for (int i = 0; i < CLUSTER_M; ++i) my_column |= 1 << (team + i + across * CLUSTER_M);

  ScaleBatch batch;
  Tile tile;
  while (schedule.next(tile)) {
    const int matrix = tile.group.matrix;
    for (int step = 0; step < tile.steps; ++step, ring.advance()) {
      const int k = tile.k + step * STAGE_DEPTH;
      const bool with_scales = batch.advance(tile, step);
      ring.wait_empty();
      if (!elect_one()) continue;
      if constexpr (WIDENING) fence_proxy_async();  // TMA could overtake plain loads of the weights
      mbarrier_arrive_expect_tx(ring.full(), TILE_BYTES + with_scales * SCALE_BATCH_BYTES);
      load_stage<A>({maps.a, ring.full(), my_row, matrix}, ring, across, tile.row, k);
      load_stage<B>({maps.b, ring.full(), my_column, matrix}, ring, down, tile.column, k);
      if (with_scales) {
        if constexpr (!WIDENING) fence_proxy_async();  // and plain loads of scales
        load_scales<A>({maps.a_scales, ring.full(), 0, matrix}, ring, batch, work, tile.row);
        load_scales<B>({maps.b_scales, ring.full(), 0, matrix}, ring, batch, work, tile.column);
        load_zero_points({maps.zero_points, ring.full(), 0, matrix}, ring, batch, tile.row);
      }
    }
  }
  if constexpr (PDL_TRIGGER_AT_END) griddepcontrol_launch_dependents();

  // Other CTAs arrive on our barriers, so our shared memory must outlive their last release.
  if constexpr (TEAM_SIZE > 1) {
    for (int stage = 0; stage < STAGES; ++stage, ring.advance()) {
      ring.wait_empty();
    }
  }
}

// A consumer with no rows in its group need not multiply, unless others will be waiting for it.
constexpr bool MAY_SIT_OUT = HAS_GROUPS && !SWAPPED && CLUSTER_K == 1 && !PING_PONG;

INLINE void consume(StageRing ring, auto schedule, const TensorMap& out_map, const Output& output) {
  const int warp = warp_index() - WARPGROUP_WARPS;
  Consumer consumer{schedule.work, warp, ring};
  Turns turns{{ring.shared}, warp < WARPGROUP_WARPS};
  Outbox outbox{out_map, ring.shared + STAGING_OFFSET + warp * SLOTS * SLOT_BYTES};
  HeldTile held{output, outbox};

  Tile tile;
  while (schedule.next(tile)) {
    if (PING_PONG && !turns.take()) {
      consumer.skip(tile);
      continue;
    }
    if (MAY_SIT_OUT && tile.row + consumer.row >= tile.group.end) {
      consumer.sit_out(tile);
      continue;
    }
    const TileStore store(output, consumer, tile);
    Sums sums[ROW_BLOCKS] = {};
    if constexpr (STREAM_K) schedule.take_over(sums, consumer, tile);
    multiply(sums, consumer, tile, [&] { held.send_one(); });
    if constexpr (PING_PONG) turns.pass();
    if constexpr (STREAM_K) {
      if (schedule.hand_on(sums, consumer, tile)) continue;
    }

    if constexpr (CLUSTER_K > 1) {
      float totals[ROW_BLOCKS][BN / 2];
      add_partitions(totals, sums, consumer, tile);
      store.send(totals, held);
    } else {
      store.send(sums, held);
    }
  }
  held.send_the_rest();
  if constexpr (STAGED) tma_store_wait_read<0>();  // shared memory goes away with the CTA
}

INLINE auto start_schedule(const Work& work, uint32_t shared) {
  if constexpr (STREAM_K) return StreamK(work, draw_ticket(work.runs, shared));
  else return Scheduler(work);
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void hopper_matmul(
    const __grid_constant__ TensorMaps maps, const Output output, const Work work) {
  extern __shared__ __align__(1024) uint8_t shared[];
  const StageRing ring{{shared_address(shared)}};
  const int warp = warp_index();

  if (warp == 0 && elect_one()) {
    prefetch_tensor_map(maps.a);
    prefetch_tensor_map(maps.b);
    if constexpr (A.rows_per_scale > 0) prefetch_tensor_map(maps.a_scales);
    if constexpr (B.rows_per_scale > 0) prefetch_tensor_map(maps.b_scales);
    if constexpr (STAGED) prefetch_tensor_map(maps.out);
    ring.initialise();
    if constexpr (PING_PONG) Ring<TURN_RING>{ring.shared}.initialise();
    fence_mbarrier_init();
  }
  // Nobody may use a barrier, here or from another CTA, before it exists.
  if constexpr (TEAM_SIZE > 1) cluster_sync_relaxed();
  else __syncthreads();

  // All of the above may overlap the previous kernel. Its results are needed from here on.
  if constexpr (PDL_WAIT) griddepcontrol_wait();
  if constexpr (PDL_TRIGGER_AT_START) griddepcontrol_launch_dependents();

  const auto schedule = start_schedule(work, ring.shared);
  if (warp < WARPGROUP_WARPS) {
    if constexpr (CONSUMERS > 1) shrink_registers<PRODUCER_REGISTERS>();
    if (warp == 0) produce(ring, schedule, maps);
    if (RAGGED && warp == 1) clear_unused_rows(output, work.groups, blockIdx.x, gridDim.x);
  } else {
    if constexpr (CONSUMERS > 1) grow_registers<CONSUMER_REGISTERS>();
    consume(ring, schedule, maps.out, output);
  }
}
