// Streams, graphs, modules and cuBLAS: enough for their callers to go on as if a kernel had run.
#include "simulator.h"

#include <dlfcn.h>

void *new_handle(void) {
  static size_t last = 4096;
  return (void *)__sync_add_and_fetch(&last, 64);
}

CREATES(cudaStreamCreate) CREATES(cudaStreamCreateWithFlags) CREATES(cudaStreamCreateWithPriority)
CREATES(cudaEventCreate) CREATES(cudaEventCreateWithFlags) CREATES(cudaIpcOpenEventHandle)
CREATES(cudaGraphInstantiate) CREATES(cudaGraphInstantiateWithFlags)
CREATES(__cudaGetKernel) CREATES(cudaGetFuncBySymbol)
CREATES(cuCtxGetCurrent) CREATES(cuDevicePrimaryCtxRetain)
CREATES(cuModuleLoad) CREATES(cuModuleLoadData) CREATES(cuModuleLoadDataEx) CREATES(cuModuleGetFunction)
CREATES(cublasCreate_v2) CREATES(cublasLtCreate) CREATES(cublasLtMatmulDescCreate)
CREATES(cublasLtMatrixLayoutCreate) CREATES(cublasLtMatmulPreferenceCreate)

EXPORT(void *, __cudaRegisterFatBinary, void) { static void *binary; return &binary; }
API(cudaDeviceGetStreamPriorityRange, int *least, int *greatest) { *least = 0; *greatest = -5; return 0; }
API(cudaEventElapsedTime, float *milliseconds) { *milliseconds = 1; return 0; }
API(cudaOccupancyMaxActiveBlocksPerMultiprocessor, int *blocks) { *blocks = 2; return 0; }
API(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int *blocks) { *blocks = 2; return 0; }
API(cudaFuncGetAttributes, struct cudaFuncAttributes *about) {
  *about = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .numRegs = 32};
  about->ptxVersion = about->binaryVersion = 10 * MAJOR;
  return 0;
}
API(cuFuncGetAttribute, int *value, int name) {
  enum { MOST_THREADS = 0, REGISTERS = 4 };
  *value = name == MOST_THREADS ? 1024 : name == REGISTERS ? 32 : 0;
  return 0;
}
API(cublasLtMatmulAlgoGetHeuristic, void *handle, void *operation, void *a, void *b, void *c, void *d, void *preference,
    int wanted, void *results, int *found) { *found = 1; return 0; }

static void *capture;
API(cudaStreamBeginCapture, void) { capture = new_handle(); return 0; }
API(cudaStreamEndCapture, void *stream, void **graph) { *graph = capture; capture = NULL; return 0; }
API(cudaStreamIsCapturing, void *stream, int *is_capturing) { *is_capturing = stream && capture; return 0; }
API(cudaStreamGetCaptureInfo, void *stream, int *is_capturing, void **id) {
  if (id) *id = capture;
  return simulated_cudaStreamIsCapturing(stream, is_capturing);
}
API(cudaStreamGetCaptureInfo_v2, void *stream, int *is_capturing, void **id) {
  return simulated_cudaStreamGetCaptureInfo(stream, is_capturing, id);
}
API(cudaGraphGetNodes, void *graph, void *nodes, size_t *count) { *count = 1; return 0; }

static int look_up(const char *name, void **function, int *status) {
  void *library = dlopen(FOLDER "/simulator.so", RTLD_NOW | RTLD_NOLOAD);
  *function = dlsym(library, name);
  if (status) *status = !*function;
  return 0;
}
API(cudaGetDriverEntryPoint, char *name, void **function, long flags, int *status) { return look_up(name, function, status); }
API(cudaGetDriverEntryPointByVersion, char *name, void **function, int version, long flags, int *status) {
  return look_up(name, function, status);
}
API(cuGetProcAddress_v2, char *name, void **function, int version, long flags, int *status) {
  return look_up(name, function, status);
}
// A library with a runtime of its own linked in asks for the driver's private functions. It must fail, and not crash.
API(cuGetExportTable, void) { return cudaErrorNotSupported; }

EXPORT(const char *, cudaGetErrorString, int error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "the simulated GPU cannot do that";
}
EXPORT(const char *, cudaGetErrorName, int error) { return simulated_cudaGetErrorString(error); }
EXPORT(const char *, nvmlErrorString, int error) { return simulated_cudaGetErrorString(cudaErrorNotSupported); }
API(cuGetErrorString, int error, const char **text) { *text = simulated_cudaGetErrorString(error); return 0; }
API(cuGetErrorName, int error, const char **text) { return simulated_cuGetErrorString(error, text); }
