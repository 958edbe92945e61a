// A GPU's memory is the host's, so that the CPU can compute in it. All processes share one count of what is in use.
#include "simulator.h"

#include <pthread.h>
#include <signal.h>

enum { MOST_PROCESSES = 1024, MOST_BLOCKS = 16384, GRANULARITY = 2 << 20, HOST = -1 };

static struct account { int pid; long bytes[GPUS]; } *accounts;
static struct block { char *start; size_t size; int gpu, ordinal, file; } blocks[MOST_BLOCKS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void *shared_file(const char *name, size_t size) {
  char path[4096];
  snprintf(path, sizeof path, FOLDER "/%s", name);
  int file = open(path, O_RDWR | O_CREAT, 0600);
  if (file < 0 || ftruncate(file, size)) { perror(path); abort(); }
  void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return memory;
}

__attribute__((constructor)) static void open_accounts(void) {
  accounts = shared_file("memory", MOST_PROCESSES * sizeof *accounts);
}

size_t bytes_in_use(int gpu) {
  size_t total = 0;
  for (struct account *each = accounts; each->pid; each++)
    if (!kill(each->pid, 0)) total += each->bytes[gpu];
  return total;
}

static int charge(int gpu, long bytes) {
  if (gpu == HOST) return 0;
  if (bytes > 0 && bytes_in_use(gpu) + bytes > CAPACITY) return cudaErrorMemoryAllocation;
  struct account *own = accounts;
  for (int pid = getpid(); own->pid != pid;)
    if (own->pid) own++; else __sync_bool_compare_and_swap(&own->pid, 0, pid);
  __sync_add_and_fetch(&own->bytes[gpu], bytes);
  return 0;
}

static void *map(void *start, size_t size, int access) {
  return mmap(start, size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (start ? MAP_FIXED : 0), -1, 0);
}

static struct block *block_at(const char *address) {
  for (struct block *each = blocks; address && each < blocks + MOST_BLOCKS; each++)
    if (each->start <= address && address < each->start + each->size) return each;
  return NULL;
}

static int allocate(void **start, size_t size, int gpu) {
  if (charge(gpu, size)) return cudaErrorMemoryAllocation;
  *start = size ? map(NULL, size, PROT_READ | PROT_WRITE) : NULL;
  pthread_mutex_lock(&lock);
  struct block *unused = blocks;
  while (unused->start) unused++;
  *unused = (struct block){.start = *start, .size = size, .gpu = gpu};
  cudaGetDevice(&unused->ordinal);
  return pthread_mutex_unlock(&lock);
}

static int release(void *start) {
  pthread_mutex_lock(&lock);
  struct block *block = block_at(start);
  if (block) {
    charge(block->gpu, -block->size);
    munmap(start, block->size);
    if (block->file) close(block->file);
    *block = (struct block){0};
  }
  return pthread_mutex_unlock(&lock);
}

int copy(void *to, const void *from, size_t size) {
  if (from && size <= LONGEST_COPY) memmove(to, from, size);
  return 0;
}

API(cudaMemGetInfo, size_t *free, size_t *total) { *total = CAPACITY; *free = CAPACITY - bytes_in_use(current_gpu()); return 0; }
API(cudaMalloc, void **start, size_t size) { return allocate(start, size, current_gpu()); }
API(cudaMallocHost, void **start, size_t size) { return allocate(start, size, HOST); }
API(cudaHostAlloc, void **start, size_t size) { return allocate(start, size, HOST); }
API(cudaFree, void *start) { return release(start); }
API(cudaFreeHost, void *start) { return release(start); }
API(cudaHostGetDevicePointer, void **on_device, void *on_host) { *on_device = on_host; return 0; }
API(cudaMemcpy, void *to, void *from, size_t size) { return copy(to, from, size); }
API(cudaMemcpyAsync, void *to, void *from, size_t size) { return copy(to, from, size); }
API(cudaMemset, void *start, int value, size_t size) { if (size <= LONGEST_COPY) memset(start, value, size); return 0; }
API(cudaMemsetAsync, void *start, int value, size_t size) { return simulated_cudaMemset(start, value, size); }
API(cuPointerGetAttribute, void **value, int name, void *address) {
  if (name == 3 /* its address on the device */) *value = address;
  return 0;
}
API(cudaPointerGetAttributes, struct cudaPointerAttributes *about, void *address) {
  struct block *block = block_at(address);
  about->type = !block ? cudaMemoryTypeUnregistered : block->gpu == HOST ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
  about->device = block ? block->ordinal : 0;
  about->devicePointer = about->hostPointer = address;
  return 0;
}

// verl hands its weights to the engine's process like this. The block moves into a file that both of them map.
API(cudaIpcGetMemHandle, cudaIpcMemHandle_t *handle, void *start) {
  struct block *block = block_at(start);
  if (!block) return cudaErrorInvalidValue;
  if (!block->file) {
    block->file = memfd_create("gpu", MFD_CLOEXEC);
    size_t kept = block->size < LONGEST_COPY ? block->size : LONGEST_COPY;
    if (ftruncate(block->file, block->size) || write(block->file, block->start, kept) < 0) return cudaErrorUnknown;
    mmap(block->start, block->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, block->file, 0);
  }
  sprintf(handle->reserved, "/proc/%d/fd/%d", getpid(), block->file);
  return 0;
}
API(cudaIpcOpenMemHandle, void **start, cudaIpcMemHandle_t handle) {
  int file = open(handle.reserved, O_RDWR);
  if (file < 0) return cudaErrorInvalidResourceHandle;
  *start = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  return close(file);
}

// Engines sleep like this: they keep the addresses and give up the memory. A handle is its size plus its GPU.
API(cuMemGetAllocationGranularity, size_t *size) { *size = GRANULARITY; return 0; }
API(cuMemAddressReserve, size_t *start, size_t size) {
  *start = ((size_t)map(NULL, size + GRANULARITY, PROT_NONE) + GRANULARITY - 1) / GRANULARITY * GRANULARITY;
  return 0;
}
API(cuMemAddressFree, void *start, size_t size) { return munmap(start, size); }
API(cuMemCreate, size_t *handle, size_t size) { *handle = size + current_gpu(); return charge(current_gpu(), size); }
API(cuMemRelease, size_t handle) { return charge(handle % GRANULARITY, handle % GRANULARITY - handle); }
API(cuMemMap, void *start, size_t size) { return map(start, size, PROT_READ | PROT_WRITE) == MAP_FAILED; }
API(cuMemUnmap, void *start, size_t size) { return map(start, size, PROT_NONE) == MAP_FAILED; }
