// The part of cuBLAS that `tiletwin run` answers. It is used only where NVIDIA's header is missing,
// which comes with a library of several hundred megabytes.
#pragma once

#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <driver_types.h>
#include <library_types.h>

typedef struct cublasContext* cublasHandle_t;
typedef cudaDataType cublasDataType_t;

typedef enum {
  CUBLAS_STATUS_SUCCESS = 0,
  CUBLAS_STATUS_NOT_INITIALIZED = 1,
  CUBLAS_STATUS_ALLOC_FAILED = 3,
  CUBLAS_STATUS_INVALID_VALUE = 7,
  CUBLAS_STATUS_ARCH_MISMATCH = 8,
  CUBLAS_STATUS_MAPPING_ERROR = 11,
  CUBLAS_STATUS_EXECUTION_FAILED = 13,
  CUBLAS_STATUS_INTERNAL_ERROR = 14,
  CUBLAS_STATUS_NOT_SUPPORTED = 15,
  CUBLAS_STATUS_LICENSE_ERROR = 16
} cublasStatus_t;

typedef enum { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C } cublasOperation_t;
typedef enum { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE } cublasPointerMode_t;

typedef enum {
  CUBLAS_DEFAULT_MATH = 0,
  CUBLAS_TENSOR_OP_MATH = 1,
  CUBLAS_PEDANTIC_MATH = 2,
  CUBLAS_TF32_TENSOR_OP_MATH = 3,
  CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
} cublasMath_t;

typedef enum {
  CUBLAS_COMPUTE_16F = 64,
  CUBLAS_COMPUTE_16F_PEDANTIC = 65,
  CUBLAS_COMPUTE_32F = 68,
  CUBLAS_COMPUTE_32F_PEDANTIC = 69,
  CUBLAS_COMPUTE_64F = 70,
  CUBLAS_COMPUTE_64F_PEDANTIC = 71,
  CUBLAS_COMPUTE_32I = 72,
  CUBLAS_COMPUTE_32I_PEDANTIC = 73,
  CUBLAS_COMPUTE_32F_FAST_16F = 74,
  CUBLAS_COMPUTE_32F_FAST_16BF = 75,
  CUBLAS_COMPUTE_32F_FAST_TF32 = 77
} cublasComputeType_t;

typedef enum {
  CUBLAS_GEMM_DFALT = -1,
  CUBLAS_GEMM_DEFAULT = -1,
  CUBLAS_GEMM_ALGO0 = 0,
  CUBLAS_GEMM_DFALT_TENSOR_OP = 99,
  CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99,
  CUBLAS_GEMM_ALGO0_TENSOR_OP = 100
} cublasGemmAlgo_t;

#define TILETWIN_SHAPE cublasHandle_t, cublasOperation_t, cublasOperation_t, int m, int n, int k
#define TILETWIN_GEMM(name, batched_name, T)                                                      \
  cublasStatus_t name(TILETWIN_SHAPE, const T* alpha, const T* a, int lda, const T* b, int ldb,   \
                      const T* beta, T* c, int ldc);                                              \
  cublasStatus_t batched_name(TILETWIN_SHAPE, const T* alpha, const T* a, int lda, long long,     \
                              const T* b, int ldb, long long, const T* beta, T* c, int ldc,       \
                              long long, int batch);
#define TILETWIN_EX(Scalar)                                                                       \
  TILETWIN_SHAPE, const Scalar *alpha, const void *a, cudaDataType, int lda, const void *b,       \
      cudaDataType, int ldb, const Scalar *beta, void *c, cudaDataType, int ldc
#define TILETWIN_BATCHED_EX                                                                       \
  TILETWIN_SHAPE, const void *alpha, const void *a, cudaDataType, int lda, long long,             \
      const void *b, cudaDataType, int ldb, long long, const void *beta, void *c, cudaDataType,   \
      int ldc, long long, int batch

#ifdef __cplusplus
extern "C" {
#endif

cublasStatus_t cublasCreate(cublasHandle_t*);
cublasStatus_t cublasDestroy(cublasHandle_t);
cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t);
cublasStatus_t cublasGetStream(cublasHandle_t, cudaStream_t*);
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t);
cublasStatus_t cublasSetPointerMode(cublasHandle_t, cublasPointerMode_t);
cublasStatus_t cublasSetWorkspace(cublasHandle_t, void*, size_t);
const char* cublasGetStatusName(cublasStatus_t);
const char* cublasGetStatusString(cublasStatus_t);

cublasStatus_t cublasSetVector(int n, int size, const void* from, int, void* to, int);
cublasStatus_t cublasGetVector(int n, int size, const void* from, int, void* to, int);
cublasStatus_t cublasSetMatrix(int m, int n, int size, const void* from, int, void* to, int);
cublasStatus_t cublasGetMatrix(int m, int n, int size, const void* from, int, void* to, int);

TILETWIN_GEMM(cublasSgemm, cublasSgemmStridedBatched, float)
TILETWIN_GEMM(cublasDgemm, cublasDgemmStridedBatched, double)
cublasStatus_t cublasSgemmEx(TILETWIN_EX(float));
cublasStatus_t cublasGemmEx(TILETWIN_EX(void), cublasComputeType_t, cublasGemmAlgo_t);
cublasStatus_t cublasGemmStridedBatchedEx(TILETWIN_BATCHED_EX, cublasComputeType_t,
                                          cublasGemmAlgo_t);

#ifdef __cplusplus
TILETWIN_GEMM(cublasHgemm, cublasHgemmStridedBatched, __half)
}

// Older programs give the type of the sums as a cudaDataType. tiletwin takes either.
cublasStatus_t cublasGemmEx(TILETWIN_EX(void), cudaDataType, cublasGemmAlgo_t) asm("cublasGemmEx");
cublasStatus_t cublasGemmStridedBatchedEx(TILETWIN_BATCHED_EX, cudaDataType, cublasGemmAlgo_t)
    asm("cublasGemmStridedBatchedEx");
#endif

#define CUBLAS_API_H_  // NVIDIA's helper_cuda.h looks for this
