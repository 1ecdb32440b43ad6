// The main loop for quantized weights that stay packed until they are in registers.
//
// At small M a matmul is as slow as its weights are large. wgmma can take A from registers, so the
// weights are A: each thread widens just the elements of its own fragment, to 16 bits.
#pragma once
#include "hopper/consumer.cuh"
#include "hopper/widen.cuh"

constexpr int PER_BYTE = A.per_coordinate;
constexpr int HALVES = WARP_ROWS / 8;  // a short tile has zeros for row g + 8

// A stage is an even number of passes, each over some steps along K of one block of rows. Shorter
// passes would spend more of their time on wgmma's fences and waits.
constexpr int STEPS = STAGE_TILES * TILE_STEPS;
constexpr int PASS_STEPS = STAGE_TILES * ROW_BLOCKS % 2 ? TILE_STEPS / 2 : TILE_STEPS;
constexpr int PASSES = STEPS / PASS_STEPS * ROW_BLOCKS;
constexpr int SCALE_STEPS = SCALE_BLOCK * SCALES_PER_READ / 16;  // that one read of scales serves

using Fragment = uint32_t[4];  // one thread's share of 64 x 16 weights, in pairs

// The same as it lies in shared memory. Lane 4g + t holds rows g and g + 8, at k = 2t, 2t + 1,
// 2t + 8 and 2t + 9 of the step.
struct Packed {
  uint32_t codes[4];
  uint32_t scales[2], zeros[2];  // only in the first of the steps that share them

  INLINE void read(const Consumer& consumer, const Tile& tile, int block, int step) {
    const int row = consumer.thread_row(block), group = step * 16 / SCALE_BLOCK;
    const uint32_t weights = tile_address<A>(consumer.ring, 0);
    const uint32_t mine = swizzle<A.row_bytes>(row * A.row_bytes + lane_index() % 4 * 2 / PER_BYTE);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i % 2 >= HALVES) continue;
      const int byte = (step * 16 + i / 2 * 8) / PER_BYTE;
      const uint32_t chunk = weights + (mine ^ byte / 16 * 16);  // 16-byte chunks are swizzled
      const uint32_t address = chunk + i % 2 * 8 * A.row_bytes + byte % 16;
      codes[i] = PER_BYTE == 2 ? shared_at<uint8_t>(address) : shared_at<uint16_t>(address);
    }
    if (step % SCALE_STEPS) return;
#pragma unroll
    for (int h = 0; h < HALVES; ++h) {
      scales[h] = read_scales(consumer.row_scales(tile, row + 8 * h) + group * SCALE_BYTES);
      const uint32_t points = zero_points_address(consumer.ring, consumer.batch, row + 8 * h);
      zeros[h] = HAS_ZERO_POINTS ? shared_at<uint8_t>(points + group) : U4::ZERO_CODE;
    }
  }
};

INLINE void widen_fragment(Fragment& fragment, const Packed (&packed)[STEPS], int step) {
  const Packed& first = packed[step / SCALE_STEPS * SCALE_STEPS];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i % 2 >= HALVES) continue;
    const uint32_t zero = on_base(first.zeros[i % 2] * 0x00010001u, 0x007F007F);
    const uint32_t pair = widen_pair(packed[step].codes[i], zero);
    fragment[i] = scale_pair(pair, first.scales[i % 2], step % SCALE_STEPS * 16 / SCALE_BLOCK);
  }
}

INLINE void multiply(Sums (&sums)[ROW_BLOCKS], Consumer& consumer, const Tile& tile, auto) {
  if (tile.steps == 0) return;
  StageRing& ring = consumer.ring;
  StageRing previous = ring;
  Fragment fragments[2][PASS_STEPS] = {};  // one set is being widened while wgmma reads the other
  for (int step = 0; step < tile.steps; ++step, ring.advance()) {
    consumer.batch.advance(tile, step);
    const Stage stage = consumer.stage();
    Packed packed[ROW_BLOCKS][STEPS];
    const auto read_pass = [&](int pass) {
      const int first = pass / ROW_BLOCKS * PASS_STEPS, block = pass % ROW_BLOCKS;
#pragma unroll
      for (int i = 0; i < PASS_STEPS; ++i) {
        packed[block][first + i].read(consumer, tile, block, first + i);
      }
    };
    ring.wait_full();
    read_pass(0);
#pragma unroll
    for (int pass = 0; pass < PASSES; ++pass) {
      if (pass + 1 < PASSES) read_pass(pass + 1);  // so that it never waits for shared memory
      const int first = pass / ROW_BLOCKS * PASS_STEPS, block = pass % ROW_BLOCKS;
#pragma unroll
      for (int i = 0; i < PASS_STEPS; ++i) {
        widen_fragment(fragments[pass % 2][i], packed[block], first + i);
      }
      pin(fragments[pass % 2]);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < PASS_STEPS; ++i) {
        const int t = (first + i) / TILE_STEPS, k = (first + i) % TILE_STEPS;
        wgmma(sums[block], fragments[pass % 2][i], stage.b(t, k));
      }
      wgmma_commit();
      wgmma_wait<1>();  // the pass before has ended, and has freed the other set
      if (pass == 0 && step > 0) previous.release();
    }
    __syncwarp();  // the release will speak for every lane's loads
    previous = ring;
  }
  wgmma_wait<0>();
  pin(sums);
  previous.release();
}
