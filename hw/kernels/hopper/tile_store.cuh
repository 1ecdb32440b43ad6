// A finished tile's way out: from registers, through a warp's own slots of shared memory, to TMA.
#pragma once
#include "hopper/cluster_sum.cuh"

// Sends a warp's outputs on, a box at a time.
struct Outbox {
  const TensorMap& map;
  uint32_t slots;
  uint32_t boxes = 0;  // sent so far

  // `fill` writes a box to the slot that it is given, and returns the box's corner in the output.
  INLINE void send(const Epilogue& epilogue, const Group& group, auto fill) {
    const uint32_t slot = slots + boxes++ % SLOTS * SLOT_BYTES;
    tma_store_wait_read<SLOTS - 1>();  // the store that last used this slot has read it...
    __syncwarp();                      // ...which only the lane that issued it knew
    const Position corner = fill(slot);
    fence_proxy_async();
    __syncwarp();
    // TMA stops at the edge of the output, but not at the end of a group.
    const bool overhangs = HAS_GROUPS && corner.m + BOX_ROWS > group.end;
    if (overhangs && corner.m < group.end) store_box(epilogue, slot, corner);
    if (elect_one()) {
      if (!overhangs) tma_store(map, slot, corner.n, corner.m + group.out_shift);
      tma_store_commit();
    }
  }
};

// All SMs finish their tiles together, and L2 cannot take so much at once. So where registers
// allow, a warp holds its rounded outputs, and sends a box after each step of its next tile.
// That is faster than staging the whole tile, for which the ring would have to give up a stage.
struct HeldTile {
  static constexpr int CHUNKS = Strip<BN>::CHUNKS, BOXES = ROW_BLOCKS * CHUNKS;

  const Output& output;
  Outbox& outbox;
  RoundedBox boxes[BOXES] = {};
  Group group;
  int row = 0, column = 0, sent = BOXES;

  INLINE void start(const Group& of, int first_row, int first_column) {
    group = of, row = first_row, column = first_column, sent = 0;
  }

  INLINE void send_one() {
    if (!HOLDS_TILE || sent == BOXES) return;
    outbox.send({output, group}, group, [&](uint32_t slot) {
#pragma unroll
      for (int i = 0; i < BOXES; ++i) {
        if (i == sent) boxes[i].stage(slot);  // since registers cannot be indexed
      }
      const int block = sent / CHUNKS, chunk = sent % CHUNKS;
      return block_corner(row + block * WGMMA_M, column, chunk * RoundedBox::BLOCKS);
    });
    ++sent;
  }

  INLINE void send_the_rest() {
#pragma unroll 1
    while (HOLDS_TILE && sent < BOXES) send_one();
  }
};

// One tile's epilogue. It is built before the main loop, which hides the wait for what it reads.
struct TileStore {
  const Output& output;
  const Consumer& consumer;
  const Tile& tile;
  Epilogue epilogue{output, tile.group};
  StripScales<BN> scales[ROW_BLOCKS];

  INLINE TileStore(const Output& output, const Consumer& consumer, const Tile& tile)
      : output(output), consumer(consumer), tile(tile) {
#pragma unroll
    for (int block = 0; block < ROW_BLOCKS; ++block) {
      scales[block] = {epilogue, tile.row + consumer.strip_row(block), tile.column};
    }
    if constexpr (SHORT_TILE) {
      int& end = SWAPPED ? epilogue.columns : epilogue.rows;
      end = min(end, tile.row + min(BM, consumer.strip_row(0) + WARP_ROWS));
    }
  }

  template <class T>
  INLINE void send(const T (&sums)[ROW_BLOCKS][BN / 2], HeldTile& held) const {
    held.send_the_rest();
#pragma unroll
    for (int block = 0; block < ROW_BLOCKS; ++block) {
      const int row = consumer.strip_row(block);
      if (CLUSTER_K > 1 && finisher_of(row) != tile.partition) continue;
      const Strip<BN, T> strip{sums[block], epilogue, tile.row + row, tile.column, scales[block]};
      if constexpr (STAGED) {
#pragma unroll
        for (int chunk = 0; chunk < strip.CHUNKS; ++chunk) {
          if constexpr (HOLDS_TILE) {
            held.boxes[block * strip.CHUNKS + chunk] = strip.rounded(chunk);
          } else {
            const auto fill = [&](uint32_t slot) { return strip.stage(chunk, slot); };
            held.outbox.send(epilogue, tile.group, fill);
          }
        }
      } else {
        Matrix<OUT> out = epilogue.out;  // in a workspace, each partition has a matrix of its own
        if constexpr (CLUSTER_K == 1) out.data += tile.partition * out.row_stride * output.rows;
        strip.store(out);
      }
    }
    held.start(tile.group, tile.row + consumer.strip_row(0), tile.column);
  }
};
