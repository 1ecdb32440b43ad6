// A tensor-core GEMM from CUTLASS, on small integers so that the exact product is known.
//
//   tiletwin run -I CUTLASS/include --expt-relaxed-constexpr cutlass_gemm.cu
#include <cutlass/gemm/device/gemm.h>

#include <cstdio>

using Half = cutlass::half_t;
using Rows = cutlass::layout::RowMajor;
using Gemm = cutlass::gemm::device::Gemm<Half, Rows, Half, cutlass::layout::ColumnMajor, float, Rows,
                                         float, cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80>;

constexpr int M = 200, N = 136, K = 264;  // no size is a multiple of the tile

int main() {
  Half *a, *b;
  float* c;
  cudaMallocManaged(&a, sizeof(Half) * M * K);
  cudaMallocManaged(&b, sizeof(Half) * N * K);
  cudaMallocManaged(&c, sizeof(float) * M * N);
  for (int i = 0; i < M * K; ++i) a[i] = Half(i % 7 - 3);
  for (int i = 0; i < N * K; ++i) b[i] = Half(i % 5 - 2);

  cutlass::Status status = Gemm()({{M, N, K}, {a, K}, {b, K}, {c, N}, {c, N}, {1, 0}});
  if (status != cutlass::Status::kSuccess || cudaDeviceSynchronize()) return 1;

  int wrong = 0;
  for (int row = 0; row < M; ++row) {
    for (int column = 0; column < N; ++column) {
      int sum = 0;
      for (int k = 0; k < K; ++k) sum += ((row * K + k) % 7 - 3) * ((column * K + k) % 5 - 2);
      wrong += c[row * N + column] != sum;
    }
  }
  printf("%d of %d values are wrong\n", wrong, M * N);
  return wrong > 0;
}
