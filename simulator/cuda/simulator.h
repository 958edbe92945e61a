// One library answers for CUDA's runtime and driver, NVML, cuBLAS and NCCL. It launches no kernel.
// install.py defines MODEL, GPUS, MEBIBYTES, MAJOR, MINOR, PROCESSORS, SHARED_MEMORY and FOLDER,
// and makes every function that is not written here succeed and do nothing.
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Export a function under NVIDIA's name, with only the parameters that it reads.
#define EXPORT(type, name, ...) type simulated_##name(__VA_ARGS__) __asm__(#name); type simulated_##name(__VA_ARGS__)
#define API(name, ...) EXPORT(int, name, __VA_ARGS__)
// A function that only has to give its caller a new handle.
#define CREATES(name) API(name, void **handle) { *handle = new_handle(); return 0; }

#define CAPACITY ((size_t)MEBIBYTES << 20)
// Longer buffers are never written, so that a GPU's worth of them takes none of the host's memory.
#define LONGEST_COPY ((size_t)64 << 20)

void *new_handle(void);
int current_gpu(void);  // its number among all, whatever CUDA_VISIBLE_DEVICES hides
size_t bytes_in_use(int gpu);
void *shared_file(const char *name, size_t size);
int copy(void *to, const void *from, size_t size);
