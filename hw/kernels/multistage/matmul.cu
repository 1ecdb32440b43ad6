// The multistage matmul, for any GPU from Ampere on. A CTA computes one BM x BN tile, and each of
// its warps a WM x WN part. Every warp both loads and multiplies, and three things overlap:
//
//   global --cp.async--> ring of tiles --ldmatrix--> two sets of fragments --mma.sync--> sums
//        STAGES - 1 tiles ahead       a group of steps ahead
//
// Every constant in capitals comes from reference/kernels/multistage/plan.py, by way of
// hw/lowering/multistage.py.
#include "multistage/results.cuh"
#include "multistage/scales.cuh"
#include "multistage/tile.cuh"
#include "multistage/widen.cuh"

constexpr TilePlan A = A_PLAN, B = B_PLAN;
constexpr int STEP_DEPTH = 32 / A.itemsize;                 // the K of one instruction
constexpr int GROUPS = BK / STEP_DEPTH / K_GROUP_SIZE;      // fragment loads a tile: an even number
constexpr int STRIPS_M = WM / STRIP_ROWS, STRIPS_N = WN / STRIP_ROWS;

using Chain = SUM[STRIPS_M][WN / 2];  // what the tensor cores add into: float, or int for int8
using AScales = BlockScales<A_ROWS_PER_SCALE, A.gated>;
using BScales = BlockScales<B_ROWS_PER_SCALE, B.gated>;

// What a warp needs for one step along K.
struct Step {
  Fragment a[STRIPS_M], b[STRIPS_N];
};

INLINE void multiply_fragments(Chain& sums, const Step& step) {
#pragma unroll
  for (int block = 0; block < WN / 8; ++block) {
#pragma unroll
    for (int i = 0; i < STRIPS_M; ++i) {
      // Going down and up by turns, every instruction can reuse an operand of the one before.
      const int strip = block % 2 ? STRIPS_M - 1 - i : i;
      mma_sync(&sums[strip][4 * block], step.a[strip], &step.b[block / 2].x[block % 2 * 2]);
    }
  }
}

INLINE void multiply(Chain& sums, const Step& step) {
  if constexpr (WIDEN_FP8) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Step wide;
#pragma unroll
      for (int i = 0; i < STRIPS_M; ++i) wide.a[i] = widen<A_IS_E4M3, true>(step.a[i], half);
#pragma unroll
      for (int i = 0; i < STRIPS_N; ++i) wide.b[i] = widen<B_IS_E4M3, false>(step.b[i], half);
      multiply_fragments(sums, wide);
    }
  } else {
    multiply_fragments(sums, step);
  }
}

// One thread's state in the loop over K.
struct MainLoop {
  TileCopier<A, GROUP_THREADS> a_copier;
  TileCopier<B, GROUP_THREADS> b_copier;
  TileReader<A, true> a_reader;
  TileReader<B, false> b_reader;
  uint32_t a_ring, b_ring;
  AScales a_scales;
  BScales b_scales;
  int row, column;  // of the warp's first accumulator, in the whole product
  int k, k_end;     // where the chain begins, and where the warp's slice of K ends
  int reading = 0, filling = 0;  // stages
  Step fragments[2][K_GROUP_SIZE];
  Chain chain = {};
  Sums total = {};

  // Starts one part of the next tile's copy. The last part commits them all as one cp.async group.
  INLINE void fetch(int part) {
    a_copier.copy<GROUPS>(a_ring + filling * Tile<A>::BYTES, part);
    b_copier.copy<GROUPS>(b_ring + filling * Tile<B>::BYTES, part);
    if (part < GROUPS - 1) return;
    cp_async_commit();
    a_copier.advance();
    b_copier.advance();
    filling = next(filling);
  }

  INLINE void read_fragments(int group) {
#pragma unroll
    for (int j = 0; j < K_GROUP_SIZE; ++j) {
      Step& step = fragments[group % 2][j];
#pragma unroll
      for (int i = 0; i < STRIPS_M; ++i) {
        step.a[i] = a_reader.read(a_ring + reading * Tile<A>::BYTES, i, group * K_GROUP_SIZE + j);
      }
#pragma unroll
      for (int i = 0; i < STRIPS_N; ++i) {
        step.b[i] = b_reader.read(b_ring + reading * Tile<B>::BYTES, i, group * K_GROUP_SIZE + j);
      }
    }
  }

  // Multiplies one tile, whose first group of fragments is in registers already. Each group goes
  // with the next group's reads, and with a part of the copy into the stage that is free.
  INLINE void multiply_tile(int tile) {
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
      if (group == GROUPS - 1) {
        cp_async_wait<STAGES - 2>();  // my copies of the next tile have landed
        __syncthreads();              // so have everyone's, and nobody reads this stage any more
        reading = next(reading);
      }
      read_fragments((group + 1) % GROUPS);
      fetch((group + 1) % GROUPS);
#pragma unroll
      for (int j = 0; j < K_GROUP_SIZE; ++j) {
        multiply(chain, fragments[group % 2][j]);
        const uint32_t done = tile * BK + (group * K_GROUP_SIZE + j + 1) * STEP_DEPTH;
        if (PROMOTED && done % PROMOTION_INTERVAL == 0) promote();
      }
    }
  }

  // Past the end of K the copies write zeros, so the count of pending groups never changes.
  INLINE Sums& run(int tiles) {
#pragma unroll 1
    for (int tile = 0; tile < STAGES - 1; ++tile) {
#pragma unroll
      for (int part = 0; part < GROUPS; ++part) fetch(part);
    }
    cp_async_wait<STAGES - 2>();
    __syncthreads();
    read_fragments(0);
    fetch(0);

#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) multiply_tile(tile);

    cp_async_commit();
    cp_async_wait<0>();
    __syncthreads();  // the ring is now free to hold results
    if constexpr (PROMOTED) promote();
    else for_each_sum([&](int strip, int i) { total[strip][i] = to_float(chain[strip][i]); });
    return total;
  }

  // FP8 tensor cores may keep few bits of a sum, so a short chain is added on in full float32.
  INLINE void promote() {
    if (A_ROWS_PER_SCALE > 0 && k >= k_end) return;  // an empty chain has no scales
    for_each_sum([&](int strip, int i) {
      float& sum = total[strip][i];
      if constexpr (A_ROWS_PER_SCALE == 0) sum = __fadd_rn(sum, chain[strip][i]);
      else sum = __fmaf_rn(chain[strip][i], scale_of(strip, i), sum);
      chain[strip][i] = 0;
    });
    k += PROMOTION_INTERVAL;
  }

  // The product of blockwise FP8's two scales, for one sum of the chain.
  INLINE float scale_of(int strip, int i) const {
    const int down = strip * STRIP_ROWS + i / 2 % 2 * 8 + lane_index() / 4;
    const int across = i / 4 * 8 + lane_index() % 4 * 2 + i % 2, block = k / PROMOTION_INTERVAL;
    return __fmul_rn(a_scales.at(row, down, block), b_scales.at(column, across, block));
  }

  static INLINE int next(int stage) { return stage == STAGES - 1 ? 0 : stage + 1; }
};

struct Work {
  Groups groups;
  int slab_tiles;  // along the rows of b
  int band;        // tiles down
  int k, partition_depth;
};

INLINE uint32_t cta_number() { return blockIdx.y * gridDim.x + blockIdx.x; }

// CTAs start in the order of their index. Walking down a band of tiles before moving across makes
// the running ones a square patch, which shares the most rows of A and B through L2.
INLINE int2 my_tile(const Work& work, const Group& group) {
  const int tiles_down = SWAPPED ? work.slab_tiles : group.slabs;
  const int tiles_across = SWAPPED ? group.slabs : work.slab_tiles;
  const int index = cta_number() - group.first_tile, band_tiles = work.band * tiles_across;
  const int top = index / band_tiles * work.band, in_band = index % band_tiles;
  const int height = min(work.band, tiles_down - top);
  return {top + in_band % height, in_band / height};
}

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT_CTAS) void multistage_matmul(
    const GlobalMatrix a, const GlobalMatrix b, const AScales a_scales, const BScales b_scales,
    const Output output, const Work work) {
  extern __shared__ __align__(1024) uint8_t shared_bytes[];
  const uint32_t shared = shared_address(shared_bytes);
  const int warp_group = WARP_K_PARTITIONS > 1 ? threadIdx.x / GROUP_THREADS : 0;
  const int thread = threadIdx.x % GROUP_THREADS, warp = thread / WARP_THREADS;
  const int warp_row = warp / (BN / WN) * WM, warp_column = warp % (BN / WN) * WN;

  // All of the above may overlap the previous kernel. Its results are needed from here on.
  if constexpr (PDL_WAIT) griddepcontrol_wait();
  if constexpr (PDL_TRIGGER_AT_START) griddepcontrol_launch_dependents();

  // The host does not know where ragged groups end, so it starts CTAs for the worst case.
  if (RAGGED && threadIdx.x < WARP_THREADS && blockIdx.z == 0) {
    clear_unused_rows(output, work.groups, cta_number(), gridDim.x * gridDim.y);
  }
  Group group;
  GroupFinder<SWAPPED ? BN : BM> finder{work.groups, uint32_t(work.slab_tiles)};
  if (!finder.find(cta_number(), group) && RAGGED) return;
  const auto [down, across] = my_tile(work, group);
  const int a_first = SWAPPED ? 0 : group.first, b_first = SWAPPED ? group.first : 0;

  // K is cut between CTAs, and then between warp groups. All groups take as many turns as the
  // first, since they share the barrier.
  const int k_begin = min(int64_t(blockIdx.z) * work.partition_depth, int64_t(work.k));
  const int depth = min(work.partition_depth, work.k - k_begin);
  const int tiles = cdiv(depth, WARP_K_PARTITIONS * BK);
  const int my_begin = k_begin + min(warp_group * tiles * BK, depth);
  const int my_end = k_begin + min((warp_group + 1) * tiles * BK, depth);

  MainLoop loop{
      .a_copier = {a.of(group.matrix), a_first + down * Tile<A>::OPERAND_ROWS, my_begin, my_end,
                   thread},
      .b_copier = {b.of(group.matrix), b_first + across * Tile<B>::OPERAND_ROWS, my_begin, my_end,
                   thread},
      .a_reader = {warp_row},
      .b_reader = {warp_column},
      .a_ring = shared + A_OFFSET + warp_group * STAGES * Tile<A>::BYTES,
      .b_ring = shared + B_OFFSET + warp_group * STAGES * Tile<B>::BYTES,
      .a_scales = a_scales.of(group.matrix),
      .b_scales = b_scales.of(group.matrix),
      .row = a_first + down * BM + warp_row,
      .column = b_first + across * BN + warp_column,
      .k = my_begin,
      .k_end = my_end,
  };
  Sums& sums = loop.run(tiles);
  if constexpr (PDL_TRIGGER_AT_END) griddepcontrol_launch_dependents();

  add_warp_groups(sums, shared, warp_group, thread);
  if (warp_group == 0) {
    store_sums(sums, output, group, loop.row, loop.column, shared + warp * SLOT_BYTES);
  }
}
