// Stands in for libcudart, libcuda and libcublas, and hands every call to the tiletwin process.
//
// A call sends its name and its raw arguments. tiletwin then gives orders, such as "send me these
// bytes", until it orders a return. So this file knows almost nothing of CUDA. process.py is the
// other end. names.inc, which is generated, lists the functions to export.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <initializer_list>

namespace {

using Word = uint64_t;
constexpr int WORDS = 24, FRAMES = 64;

struct Request {
  char name[96];
  Word thread;
  Word words[WORDS];
  void* frames[FRAMES];  // return addresses, from which tiletwin finds the user's line
};

enum Verb : Word { RETURN, SEND, RECEIVE, SEND_TEXT, KEEP, PRINT, MAP, UNMAP, PROTECT, CALL, FIND };

struct Order {
  Verb verb;
  Word address, size, values[2];
};

int channel = -1, shared_file = -1;
pid_t owner;
pthread_mutex_t turn = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;  // a callback may call CUDA again

void move_bytes(void* data, size_t size, bool is_outgoing) {
  for (char* next = static_cast<char*>(data); size;) {
    ssize_t moved =
        is_outgoing ? send(channel, next, size, MSG_NOSIGNAL) : recv(channel, next, size, 0);
    if (moved < 0 && errno == EINTR) continue;
    if (moved < 0 && errno == EFAULT) raise(SIGSEGV);  // as NVIDIA's runtime would, on that pointer
    if (moved <= 0) _exit(2);
    next += moved, size -= moved;
  }
}

void reply(Word value) { move_bytes(&value, sizeof value, true); }

char* receive_copy(size_t size) {
  char* copy = static_cast<char*>(calloc(size + 1, 1));
  move_bytes(copy, size, false);
  return copy;
}

void obey(const Order& order) {
  void* address = reinterpret_cast<void*>(order.address);
  switch (order.verb) {
    case SEND: return move_bytes(address, order.size, true);
    case RECEIVE: return move_bytes(address, order.size, false);
    case SEND_TEXT:
      reply(strlen(static_cast<char*>(address)));
      return move_bytes(address, strlen(static_cast<char*>(address)), true);
    case KEEP: return reply(reinterpret_cast<Word>(receive_copy(order.size)));
    case PRINT: {  // through the program's own buffer, so that it lands among the host's lines
      char* text = receive_copy(order.size);
      fwrite(text, 1, order.size, stdout);
      return free(text);
    }
    case MAP:  // each address is its own offset in the file, which is sparse
      return reply(address == mmap(address, order.size, PROT_READ | PROT_WRITE,
                                   MAP_SHARED | MAP_FIXED_NOREPLACE, shared_file, order.address));
    case UNMAP: munmap(address, order.size); return;
    case PROTECT: mprotect(address, order.size, order.values[0]); return;
    case CALL: {
      auto function = reinterpret_cast<void (*)(Word, Word, Word)>(address);
      function(order.size, order.values[0], order.values[1]);
      Request finished = {};
      return move_bytes(&finished, sizeof finished, true);
    }
    case FIND: {
      char* name = receive_copy(order.size);
      reply(reinterpret_cast<Word>(dlsym(RTLD_DEFAULT, name)));
      return free(name);
    }
    case RETURN: return;
  }
}

Word ask(const char* name, std::initializer_list<Word> words) {
  if (getpid() != owner) {
    fprintf(stderr, "tiletwin: %s was called in a child process, which has no GPU.\n", name);
    _exit(2);
  }
  Request request = {};
  strncpy(request.name, name, sizeof request.name - 1);
  request.thread = syscall(SYS_gettid);
  memcpy(request.words, words.begin(), words.size() * sizeof(Word));
  backtrace(request.frames, FRAMES);

  // What the program has printed must outlast a run that stops here. A fault may come in mid-print.
  if (strcmp(name, "tiletwinFault")) fflush(stdout);
  pthread_mutex_lock(&turn);
  move_bytes(&request, sizeof request, true);
  Order order;
  do {
    move_bytes(&order, sizeof order, false);
    obey(order);
  } while (order.verb != RETURN);
  pthread_mutex_unlock(&turn);
  return order.address;
}

// tiletwin protects the managed and pinned memory that work in a stream may still be using.
void on_fault(int, siginfo_t* fault, void*) {
  bool is_protected = fault->si_code == SEGV_ACCERR && getpid() == owner;
  if (is_protected && ask("tiletwinFault", {Word(fault->si_addr)})) return;
  signal(SIGSEGV, SIG_DFL);
  raise(SIGSEGV);
}

__attribute__((constructor)) void connect_to_tiletwin() {
  const char* files = getenv("TILETWIN_FILES");
  if (!files || sscanf(files, "%d,%d", &channel, &shared_file) != 2) return;
  owner = getpid();
  unsetenv("TILETWIN_FILES"), unsetenv("LD_PRELOAD");
  fcntl(channel, F_SETFD, FD_CLOEXEC), fcntl(shared_file, F_SETFD, FD_CLOEXEC);
  // Leave nothing behind: no process if tiletwin is killed, and no core file after a crash.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  rlimit none = {0, 0};
  setrlimit(RLIMIT_CORE, &none);
  struct sigaction action = {};
  action.sa_sigaction = on_fault, action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
}

// <<<...>>> pushes its sizes, and the kernel's host function pops them. An argument may launch too.
struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
};
thread_local Configuration configurations[16];
thread_local int depth = 0;

}  // namespace

// Every parameter of these functions is an integer or a pointer, or a dim3, which takes two words.
// Words past a function's last are whatever the stack held, and tiletwin ignores them.
#define SIX(type, x) type x##0, type x##1, type x##2, type x##3, type x##4, type x##5
#define ALL(type) SIX(type, a), SIX(type, b), SIX(type, c), SIX(type, d)
#define FORWARD(name)                        \
  Word forward_##name(ALL(Word)) asm(#name); \
  Word forward_##name(ALL(Word)) { return ask(#name, {ALL()}); }
#include "names.inc"

extern "C" {

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  configurations[depth++] = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       cudaStream_t* stream) {
  if (depth == 0) return cudaErrorMissingConfiguration;
  const Configuration& top = configurations[--depth];
  *grid = top.grid, *block = top.block, *shared_bytes = top.shared_bytes, *stream = top.stream;
  return cudaSuccess;
}

// These two take large structs by value, which each processor passes in its own way.
cudaError_t cudaMalloc3D(cudaPitchedPtr* result, cudaExtent extent) {
  result->xsize = extent.width, result->ysize = extent.height;
  return cudaMallocPitch(&result->ptr, &result->pitch, extent.width, extent.height * extent.depth);
}

cudaError_t cudaMemset3D(cudaPitchedPtr target, int value, cudaExtent extent) {
  cudaError_t error = cudaSuccess;
  for (size_t z = 0; z < extent.depth && !error; ++z) {
    char* slice = static_cast<char*>(target.ptr) + z * target.pitch * target.ysize;
    error = cudaMemset2D(slice, target.pitch, value, extent.width, extent.height);
  }
  return error;
}

// The struct's layout is the header's to know, so it is filled here from the attributes.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  int attributes[256];
  char name[sizeof properties->name] = {};
  size_t bytes;
  Word error =
      ask("tiletwinDescribeDevice", {Word(device), Word(attributes), Word(name), Word(&bytes)});
  if (error) return cudaError_t(error);
  *properties = {};
  strcpy(properties->name, name);
  properties->totalGlobalMem = bytes;
#define FIELD(field, attribute) properties->field = attributes[cudaDevAttr##attribute];
#include "properties.inc"
  return cudaSuccess;
}
}
