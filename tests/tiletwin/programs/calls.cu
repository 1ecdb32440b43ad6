// One small program for each family of calls, chosen by its name. What it prints is the test.
#include <cooperative_groups.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define SHOW(...) printf("%s\n", cudaGetErrorName((__VA_ARGS__, cudaGetLastError())))

__device__ int total = 5;
__constant__ int steps[2] = {1, 2};
__managed__ int shared_count = 3;

struct Pair { int *from, *to; };

__global__ void fill(int* x, int value) { x[blockIdx.x * blockDim.x + threadIdx.x] = value; }
__global__ void add(Pair pair) { pair.to[threadIdx.x] += pair.from[threadIdx.x]; }
__global__ void set_one(Pair pair) { *pair.to = 1; }
__global__ void move(int** table) { table[1][threadIdx.x] = table[0][threadIdx.x]; }
__global__ void count() { total += steps[1], ++shared_count; }
__global__ void say(int value) { printf("kernel %d\n", value); }
__global__ void insist(int value) { assert(value == 1); }
__global__ void __launch_bounds__(64) bounded() {}
__global__ void hang() {
  if (threadIdx.x < 32) asm volatile("bar.sync 1, 64;");
  else asm volatile("bar.sync 2, 64;");
}
__global__ void allocate(int** x) { *x = new int; }
__global__ void rank(int* x) { asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(x[blockIdx.x])); }
__global__ void follow(int* y, const int* x, bool waits) {
  if (waits) asm volatile("griddepcontrol.wait;" ::: "memory");
  *y = *x;
}
__global__ void meet(int* arrived, int* seen) {
  atomicAdd(arrived, 1);
  while (atomicAdd(arrived, 0) < gridDim.x) {}
  for (int turn = 0; turn < 20; ++turn) cooperative_groups::this_grid().sync();
  seen[blockIdx.x] = 1;
}
__global__ void store_tile(const CUtensorMap* map) {
  __shared__ alignas(128) int tile[2][4];
  for (int i = 0; i < 8; ++i) tile[i / 4][i % 4] = i + 1;
  asm volatile(
      "fence.proxy.tensormap::generic.acquire.sys [%0], 128;"
      "fence.proxy.async; cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {4, 1}], [%1];"
      "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(map),
      "r"(unsigned(__cvta_generic_to_shared(tile))) : "memory");
}

int* zeros(int count) {
  int* x;
  cudaMalloc(&x, count * sizeof(int));
  cudaMemset(x, 0, count * sizeof(int));
  return x;
}

void print(const int* x, int count) {
  int values[64];
  cudaMemcpy(values, x, count * sizeof(int), cudaMemcpyDefault);
  for (int i = 0; i < count; ++i) printf("%d%c", values[i], i + 1 < count ? ' ' : '\n');
}

template <class... Parameters, class... Values>
void launch_with(cudaLaunchAttribute attribute, int grid, void (*kernel)(Parameters...), Values... values) {
  cudaLaunchConfig_t config = {dim3(grid), dim3(1), 0, nullptr, &attribute, 1};
  cudaLaunchKernelEx(&config, kernel, values...);
}

void memory() {
  int *x = zeros(4), *managed, *pinned, *mapped, *pitched, **table;
  cudaMallocManaged(&managed, 16), cudaMallocHost(&pinned, 16), cudaMallocAsync(&table, 16, 0);
  for (int i = 0; i < 4; ++i) managed[i] = i, pinned[i] = 10;
  add<<<1, 4>>>({managed, pinned});
  int* pointers[] = {pinned, x};
  cudaMemcpy(table, pointers, 16, cudaMemcpyHostToDevice);
  move<<<1, 4>>>(table);
  print(x, 4);

  alignas(4096) static int own[1024];
  cudaHostRegister(own, sizeof own, cudaHostRegisterMapped);
  cudaHostGetDevicePointer(&mapped, own + 1, 0);
  fill<<<1, 2>>>(mapped, 7);
  cudaDeviceSynchronize();
  print(own, 4);
  add<<<1, 2>>>({own + 1, own + 4});  // the host's own pointers serve too
  cudaMemset(mapped, 0, 4), cudaDeviceSynchronize();
  print(mapped, 5);

  size_t pitch;
  cudaMallocPitch(&pitched, &pitch, 8, 2);
  cudaMemcpy2D(pitched, pitch, pinned, 8, 8, 2, cudaMemcpyHostToDevice);
  cudaMemset2D(pitched, pitch, 0, 4, 2);
  cudaMemcpy2D(own, 8, pitched, pitch, 8, 2, cudaMemcpyDeviceToHost);
  print(own, 4);
  for (int* each : {x, managed, pinned, &*(new int)}) {
    cudaPointerAttributes attributes;
    cudaPointerGetAttributes(&attributes, each);
    printf("type %d\n", attributes.type);
  }
  SHOW(cudaFreeAsync(table, 0), cudaFree(managed), cudaFreeHost(pinned), cudaHostUnregister(own));
}

void symbols() {
  int step = 10, result;
  count<<<1, 1>>>();
  cudaMemcpyToSymbol(steps, &step, 4, 4);
  count<<<1, 1>>>();
  cudaMemcpyFromSymbol(&result, total, 4);
  printf("%d %d\n", result, shared_count);
}

void printing() {
  int* x;
  cudaMallocHost(&x, 8);
  say<<<1, 1>>>(1);
  puts("before the wait");
  cudaDeviceSynchronize();
  fill<<<1, 1>>>(x, 4);
  x[1] = 5;  // beside what the kernel writes
  cudaLaunchHostFunc(0, [](void* x) { printf("host function %d\n", *static_cast<int*>(x)); }, x);
  cudaDeviceSynchronize();
  say<<<1, 1>>>(2);  // never waited for
}

void graphs() {
  int *x = zeros(2), *y = zeros(2), *sums = zeros(2);
  cudaStream_t first, second;
  cudaEvent_t event;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamCreate(&first), cudaStreamCreate(&second), cudaEventCreate(&event);
  cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
  cudaEventRecord(event, first), cudaStreamWaitEvent(second, event);
  fill<<<1, 2, 0, first>>>(x, 1);
  fill<<<1, 2, 0, second>>>(y, 10);
  cudaEventRecord(event, second), cudaStreamWaitEvent(first, event);
  add<<<1, 2, 0, first>>>({x, y});
  cudaStreamEndCapture(first, &graph);
  print(y, 2);

  cudaGraphNode_t nodes[3], last;
  size_t count = 3;
  cudaGraphGetNodes(graph, nodes, &count);
  Pair pair = {y, sums};
  void* args[] = {&pair};
  cudaKernelNodeParams node = {(void*)add, dim3(1), dim3(2), 0, args};
  cudaGraphAddKernelNode(&last, graph, nodes, count, &node);
  cudaGraphInstantiate(&executable, graph);
  for (int turn = 0; turn < 4; ++turn) cudaGraphLaunch(executable, first);
  print(sums, 2);
}

void launches() {
  int* x = zeros(4);
  cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
  attribute.val.clusterDim = {2, 1, 1};
  launch_with(attribute, 4, rank, x);
  print(x, 4);
  attribute = {cudaLaunchAttributeCooperative}, attribute.val.cooperative = 1;
  launch_with(attribute, 4, meet, zeros(1), x);
  print(x, 4);
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  fill<<<1, 1>>>(x, 9);
  launch_with(attribute, 1, follow, x + 1, x, true);
  print(x, 2);

  cudaDeviceProp gpu;
  int ctas;
  cudaGetDeviceProperties(&gpu, 0);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&ctas, fill, 256, 40000);
  printf("%d.%d %zu %d\n", gpu.major, gpu.minor, gpu.sharedMemPerBlockOptin, ctas);
}

void tensor_maps() {
  decltype(&cuTensorMapEncodeTiled) encode;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, 0);
  int *x = zeros(16), *y = zeros(16);
  CUtensorMap map, *there;
  cudaMalloc(&there, sizeof map);
  cuuint64_t sizes[] = {8, 2}, stride = 32;
  cuuint32_t box[] = {4, 2}, ones[] = {1, 1};
  printf("%d\n", encode(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, x, sizes, &stride, box, ones, {}, {}, {}, {}));
  decltype(&cuTensorMapReplaceAddress) point_at;
  cudaGetDriverEntryPointByVersion("cuTensorMapReplaceAddress", (void**)&point_at, 12000, 0);
  for (int* target : {x, y}) {  // the launches differ only in the map's bytes
    point_at(&map, target);
    cudaMemcpy(there, &map, sizeof map, cudaMemcpyHostToDevice);
    store_tile<<<1, 1>>>(there);
    print(target + 8, 8);
  }
}

void gemms() {
  cublasHandle_t handle;
  cublasCreate(&handle);
  float *a, *c, two = 2, one = 1;
  half *h, *g, half_one = 1, half_zero = 0;
  cudaMallocManaged(&a, 64), cudaMallocManaged(&c, 64), cudaMallocManaged(&h, 64), cudaMallocManaged(&g, 64);
  for (int i = 0; i < 16; ++i) a[i] = i, h[i] = i, c[i] = 1;
  auto show = [&](auto* values) {
    cudaDeviceSynchronize();
    for (int i = 0; i < 8; ++i) printf("%g%c", float(values[i]), i < 7 ? ' ' : '\n');
  };
  cublasSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, 2, 2, 3, &two, a, 4, a + 8, 3, &one, c, 3);
  show(c);
  cublasHgemmStridedBatched(handle, CUBLAS_OP_N, CUBLAS_OP_T, 2, 2, 2, &half_one, h, 2, 4, h + 8, 2, 0, &half_zero, g, 2, 4, 2);
  show(g);
  cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 4, 2, 2, &one, h, CUDA_R_16F, 4, h + 8, CUDA_R_16F, 2, &two, c, CUDA_R_32F, 4, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  show(c);
}

void refusals() {
  int* x = zeros(1);
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaStreamCreate(&stream);
  SHOW(fill<<<1, 2048>>>(x, 0));
  SHOW(fill<<<1, 1, 49153>>>(x, 0));
  SHOW(bounded<<<1, 128>>>());
  SHOW(cudaFuncSetAttribute(fill, cudaFuncAttributeMaxDynamicSharedMemorySize, 99999), fill<<<1, 1, 99999>>>(x, 0));
  SHOW(cudaMalloc(&x, 1ull << 40));
  SHOW(cudaSetDevice(99));
  SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaStreamSynchronize(stream));
  SHOW(cudaStreamEndCapture(stream, &graph));
}

void sticky() {
  int* x;
  SHOW(insist<<<1, 1>>>(0));
  SHOW(cudaDeviceSynchronize());
  SHOW(cudaMalloc(&x, 4));
}

void fault(const char* name) {
  auto is = [&](const char* other) { return !strcmp(name, other); };
  int *x = zeros(4), *y, *pinned, host[8];
  cudaMallocHost(&pinned, 4);
  cudaStream_t first, second;
  cudaStreamCreate(&first), cudaStreamCreate(&second), cudaMalloc(&y, 16);
  if (is("out-of-bounds")) fill<<<1, 5>>>(x, 1);
  if (is("long-copy")) cudaMemcpy(host, x, 20, cudaMemcpyDeviceToHost);
  if (is("use-after-free")) cudaFree(x), fill<<<1, 1>>>(x, 1);
  if (is("double-free")) cudaFree(x), cudaFree(x);
  if (is("invalid-free")) cudaFreeHost(x);
  if (is("host-pointer")) fill<<<1, 1>>>(host, 1);
  if (is("uninitialized")) add<<<1, 4>>>({y, x});
  if (is("stream-race")) fill<<<1, 4, 0, first>>>(x, 1), cudaMemsetAsync(x + 3, 0, 4, second);
  if (is("early-read")) fill<<<1, 1>>>(pinned, 1), host[0] = *(volatile int*)pinned;
  if (is("early-write")) cudaMemcpyAsync(x, pinned, 4, cudaMemcpyDefault), *pinned = 2;
  for (int turn = 0; turn < 2 * is("early-start"); ++turn) {  // only the second follows a kernel
    cudaLaunchAttribute attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
    attribute.val.programmaticStreamSerializationAllowed = 1;
    launch_with(attribute, 1, follow, y, x, false), fill<<<1, 1>>>(x, 0);
  }
  if (is("refused")) return fill<<<1, 2048>>>(x, 1);
  if (is("deadlock")) hang<<<1, 64>>>();
  if (is("crash")) *x = 1;
  if (is("unknown")) puts("so far"), cudaIpcCloseMemHandle(x);
  if (is("sleep")) printf("%d\n", getpid()), fflush(stdout), sleep(60);
  printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}

void loop() {
  int *x = zeros(64), *sums = zeros(1);
  for (int turn = 0; turn < 5; ++turn) fill<<<8, 8>>>(x, 1), set_one<<<1, 1>>>({x + turn, x}), add<<<1, 1>>>({x, sums});
  print(sums, 1), print(x + 6, 4);
}

void clocks() {
  cudaEvent_t start, end;
  float milliseconds;
  cudaEventCreate(&start), cudaEventCreate(&end), cudaEventRecord(start);
  fill<<<1, 1>>>(zeros(1), 1), allocate<<<1, 1>>>((int**)zeros(2));
  cudaEventRecord(end), cudaEventSynchronize(end), cudaEventElapsedTime(&milliseconds, start, end);
}

int main(int argc, char** argv) {
#define MODE(name) if (!strcmp(argv[1], #name)) name();
  MODE(memory) MODE(symbols) MODE(printing) MODE(graphs) MODE(launches) MODE(tensor_maps)
  MODE(gemms) MODE(refusals) MODE(sticky) MODE(loop) MODE(clocks)
  if (!strcmp(argv[1], "fault")) fault(argv[2]);
  return strcmp(argv[1], "exit") ? 0 : atoi(argv[2]);
}
