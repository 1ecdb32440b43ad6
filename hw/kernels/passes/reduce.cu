// The second half of split-K: add the partial sums in a fixed order, then run the epilogue.
// With no partial sums at all, this is the whole of a matmul whose K is zero.
//
// PARTIAL is the type that the sums are kept and added in.
#include "epilogue.cuh"

struct Partials {
  const PARTIAL* data;
  int64_t partition_stride, row_stride, column_stride;
  int64_t gate_stride;  // from SwiGLU's first sum to its second
  int count;

  INLINE float total(int64_t offset) const {
    float sum = count ? to_float(data[offset]) : 0.0f;
    for (int partition = 1; partition < count; ++partition) {
      const float next = to_float(data[partition * partition_stride + offset]);
      sum = to_float(round_to<PARTIAL>(__fadd_rn(sum, next)));
    }
    return sum;
  }
};

// A warp takes 32 columns of one row, so all its lanes are in one group.
extern "C" __global__ void reduce_partitions(const Partials partials, const Output output,
                                             const Groups groups) {
  const int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  const int row_threads = cdiv(output.columns, WARP_THREADS) * WARP_THREADS;
  if (index >= int64_t(output.rows) * row_threads) return;
  const int row = index / row_threads, n = index % row_threads;
  Group group;
  const bool is_in_a_group = GroupFinder<1>{groups}.find(row, group);
  if (n >= output.columns) return;
  if (!is_in_a_group) {
    output.out.at(row, n) = round_to<OUT>(0.0f);
    return;
  }

  const Epilogue epilogue(output, group);
  const int m = row - group.out_shift;
  const int64_t offset = row * partials.row_stride + n * partials.column_stride;
  const auto finished = [&](int half) {
    const float sum = partials.total(offset + half * partials.gate_stride);
    return epilogue.finish(sum, epilogue.scales_at(m, n, half), m, n, half);
  };
  const float value = GATED ? Epilogue::gated(finished(0), finished(1)) : finished(0);
  epilogue.out.at(m, n) = round_to<OUT>(value);
}
