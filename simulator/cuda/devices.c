// What the GPUs are, and which of them a process sees.
#include "simulator.h"

static __thread int device;

// Fill in the GPUs that CUDA_VISIBLE_DEVICES names, and return how many there are.
static int visible(int *gpus) {
  const char *list = getenv("CUDA_VISIBLE_DEVICES");
  int count = 0, length;
  for (; !list && count < GPUS; count++) gpus[count] = count;
  for (; list && count < GPUS && sscanf(list, "%d%n", &gpus[count], &length) == 1; count++) {
    if (gpus[count] < 0 || gpus[count] >= GPUS) break;
    list += length + (list[length] == ',');
  }
  return count;
}

int current_gpu(void) {
  int gpus[GPUS];
  return device < visible(gpus) ? gpus[device] : 0;
}

static int attribute(int name) {
  switch (name) {
    case cudaDevAttrComputeCapabilityMajor: return MAJOR;
    case cudaDevAttrComputeCapabilityMinor: return MINOR;
    case cudaDevAttrMultiProcessorCount: return PROCESSORS;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return SHARED_MEMORY;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return SHARED_MEMORY - 1024;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 48 << 10;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 1536;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return 24;
    case cudaDevAttrMaxThreadsPerBlock: case cudaDevAttrMaxBlockDimX: case cudaDevAttrMaxBlockDimY: return 1024;
    case cudaDevAttrMaxBlockDimZ: return 64;
    case cudaDevAttrMaxGridDimX: return __INT_MAX__;
    case cudaDevAttrMaxGridDimY: case cudaDevAttrMaxGridDimZ: return 65535;
    case cudaDevAttrWarpSize: return 32;
    case cudaDevAttrMaxRegistersPerBlock: case cudaDevAttrMaxRegistersPerMultiprocessor: return 64 << 10;
    case cudaDevAttrClockRate: case cudaDevAttrMemoryClockRate: return 2000000;
    case cudaDevAttrGlobalMemoryBusWidth: return 384;
    case cudaDevAttrL2CacheSize: return 48 << 20;
    case cudaDevAttrIntegrated: case cudaDevAttrComputeMode: return 0;
    case 128: case 132: return 0;  // the driver's numbers for NVLink's fabric handles and multicast
    default: return 1;
  }
}

API(cudaGetDeviceProperties, struct cudaDeviceProp *properties, int ordinal) {
  *properties = (struct cudaDeviceProp){
      .name = MODEL, .totalGlobalMem = CAPACITY, .major = MAJOR, .minor = MINOR, .multiProcessorCount = PROCESSORS,
      .sharedMemPerMultiprocessor = SHARED_MEMORY,
      .sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
      .sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock),
      .maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor),
      .maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor),
      .maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock),
      .regsPerBlock = attribute(cudaDevAttrMaxRegistersPerBlock),
      .regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerMultiprocessor),
      .memoryBusWidth = attribute(cudaDevAttrGlobalMemoryBusWidth),
      .l2CacheSize = attribute(cudaDevAttrL2CacheSize), .warpSize = attribute(cudaDevAttrWarpSize),
      .unifiedAddressing = 1, .canMapHostMemory = 1};
  for (int axis = 0; axis < 3; axis++) {
    properties->maxThreadsDim[axis] = attribute(cudaDevAttrMaxBlockDimX + axis);
    properties->maxGridSize[axis] = attribute(cudaDevAttrMaxGridDimX + axis);
  }
  int gpus[GPUS];
  if (ordinal >= visible(gpus)) return cudaErrorInvalidDevice;
  properties->uuid.bytes[15] = properties->pciBusID = gpus[ordinal];
  return 0;
}
API(cudaGetDeviceProperties_v2, void *properties, int ordinal) { return simulated_cudaGetDeviceProperties(properties, ordinal); }

API(cudaGetDeviceCount, int *count) { int gpus[GPUS]; return (*count = visible(gpus)) ? 0 : cudaErrorNoDevice; }
API(cudaSetDevice, int ordinal) {
  int gpus[GPUS];
  if (ordinal >= visible(gpus)) return cudaErrorInvalidDevice;
  device = ordinal;
  return 0;
}
API(cudaGetDevice, int *ordinal) { *ordinal = device; return 0; }
API(cudaDeviceGetAttribute, int *value, int name) { *value = attribute(name); return 0; }
API(cudaDeviceCanAccessPeer, int *can) { *can = 0; return 0; }
API(cudaDriverGetVersion, int *version) { *version = CUDART_VERSION; return 0; }
API(cudaRuntimeGetVersion, int *version) { *version = CUDART_VERSION; return 0; }

API(cuDeviceGetCount, int *count) { return simulated_cudaGetDeviceCount(count); }
API(cuDeviceGet, int *handle, int ordinal) { *handle = ordinal; return 0; }
API(cuCtxGetDevice, int *ordinal) { *ordinal = device; return 0; }
API(cuDeviceGetAttribute, int *value, int name) { *value = attribute(name); return 0; }
API(cuDevicePrimaryCtxGetState, int ordinal, int *flags, int *is_active) { *flags = 0; *is_active = 1; return 0; }
API(cuDriverGetVersion, int *version) { *version = CUDART_VERSION; return 0; }

// A GPU's handle is its number plus one. What is not here answers "not supported".
API(nvmlInit, void) { return 0; }
API(nvmlInit_v2, void) { return 0; }
API(nvmlInitWithFlags, void) { return 0; }
API(nvmlShutdown, void) { return 0; }
API(nvmlDeviceGetCount_v2, int *count) { *count = GPUS; return 0; }
API(nvmlDeviceGetHandleByIndex_v2, int gpu, long *handle) { *handle = gpu + 1; return 0; }
API(nvmlDeviceGetHandleByPciBusId_v2, char *id, long *handle) { *handle = strtol(strchr(id, ':') + 1, NULL, 16) + 1; return 0; }
API(nvmlDeviceGetComputeRunningProcesses, long handle, int *count) { *count = 0; return 0; }
API(nvmlDeviceGetName, long handle, char *name) { strcpy(name, MODEL); return 0; }
API(nvmlDeviceGetUUID, long handle, char *uuid) { sprintf(uuid, "GPU-00000000-0000-0000-0000-%012lx", handle - 1); return 0; }
API(nvmlSystemGetDriverVersion, char *version) { strcpy(version, DRIVER); return 0; }
API(nvmlDeviceGetCudaComputeCapability, long handle, int *major, int *minor) { *major = MAJOR; *minor = MINOR; return 0; }
API(nvmlDeviceSetCpuAffinity, void) { return 0; }
struct usage { size_t total, free, used; };
API(nvmlDeviceGetMemoryInfo, long handle, struct usage *memory) {
  memory->total = CAPACITY;
  memory->used = bytes_in_use(handle - 1);
  memory->free = CAPACITY - memory->used;
  return 0;
}
