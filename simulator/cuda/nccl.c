// NCCL between the processes of one container, through a file with a slot for each rank. Every call blocks.
#include "simulator.h"

#include <stdint.h>

enum { INVALID_USAGE = 5 };
enum { SUM, PRODUCT, MAXIMUM, MINIMUM, AVERAGE };
enum { INT8, UINT8, INT32, UINT32, INT64, UINT64, FLOAT16, FLOAT32, FLOAT64, BFLOAT16 };
static const int WIDTH[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

typedef struct { char name[128]; } unique_id;
typedef struct {
  int rank, size;
  long barriers;
  struct { long arrivals; char slots[][LONGEST_COPY]; } *shared;
} group;

API(ncclGetVersion, int *version) { *version = 22809; return 0; }
API(ncclGetUniqueId, unique_id *id) { sprintf(id->name, "nccl-%d-%p", getpid(), new_handle()); return 0; }
API(ncclCommInitRank, group **made, int size, unique_id id, int rank) {
  *made = malloc(sizeof **made);
  **made = (group){.rank = rank, .size = size, .shared = shared_file(id.name, sizeof(long) + size * LONGEST_COPY)};
  return 0;
}
API(ncclCommInitRankConfig, group **made, int size, unique_id id, int rank) { return simulated_ncclCommInitRank(made, size, id, rank); }
API(ncclCommGetAsyncError, group *ranks, int *error) { *error = 0; return 0; }
API(ncclSend, void) { return INVALID_USAGE; }
API(ncclRecv, void) { return INVALID_USAGE; }
EXPORT(const char *, ncclGetErrorString, void) { return "the simulated NCCL cannot do that"; }
EXPORT(const char *, ncclGetLastError, void) { return ""; }

static void barrier(group *ranks) {
  long due = ++ranks->barriers * ranks->size;
  __sync_add_and_fetch(&ranks->shared->arrivals, 1);
  while (__atomic_load_n(&ranks->shared->arrivals, __ATOMIC_SEQ_CST) < due) usleep(500);
}

// Returns when every rank's slot is filled.
static void publish(group *ranks, const void *from, size_t size) {
  barrier(ranks);  // all have read what the last call left
  copy(ranks->shared->slots[ranks->rank], from, size);
  barrier(ranks);
}

API(ncclCommSplit, group *ranks, int color, int key, group **made) {
  struct wish { int color, key; unique_id id; } own = {color, key}, *first = NULL;
  simulated_ncclGetUniqueId(&own.id);
  publish(ranks, &own, sizeof own);
  int size = 0, position = 0;
  for (int rank = 0; rank < ranks->size; rank++) {
    struct wish *other = (struct wish *)ranks->shared->slots[rank];
    if (other->color != color) continue;
    if (!size++) first = other;
    position += other->key < key || (other->key == key && rank < ranks->rank);
  }
  *made = NULL;
  return color < 0 ? 0 : simulated_ncclCommInitRank(made, size, first->id, position);
}

static double load(const void *numbers, size_t index, int type) {
  switch (type) {
    case INT32: case UINT32: return ((int32_t *)numbers)[index];
    case INT64: case UINT64: return ((int64_t *)numbers)[index];
    case FLOAT16: return ((_Float16 *)numbers)[index];
    case FLOAT32: return ((float *)numbers)[index];
    case FLOAT64: return ((double *)numbers)[index];
    case BFLOAT16: return (union { uint32_t bits; float value; }){(uint32_t)((uint16_t *)numbers)[index] << 16}.value;
    default: return ((int8_t *)numbers)[index];
  }
}

static void store(void *numbers, size_t index, int type, double value) {
  switch (type) {
    case INT32: case UINT32: ((int32_t *)numbers)[index] = value; break;
    case INT64: case UINT64: ((int64_t *)numbers)[index] = value; break;
    case FLOAT16: ((_Float16 *)numbers)[index] = value; break;
    case FLOAT32: ((float *)numbers)[index] = value; break;
    case FLOAT64: ((double *)numbers)[index] = value; break;
    case BFLOAT16: ((uint16_t *)numbers)[index] = (union { float value; uint32_t bits; }){value}.bits >> 16; break;
    default: ((int8_t *)numbers)[index] = value;
  }
}

// Of the `total` numbers that each rank gives, this rank gets `count`, from `first` on.
static int reduce(group *ranks, const void *from, void *to, size_t total, size_t first, size_t count, int type, int operation) {
  if (operation == PRODUCT || operation > AVERAGE) return INVALID_USAGE;
  publish(ranks, from, total * WIDTH[type]);
  for (size_t index = 0; index < count && total * WIDTH[type] <= LONGEST_COPY; index++) {
    double result = load(ranks->shared->slots[0], first + index, type);
    for (int rank = 1; rank < ranks->size; rank++) {
      double next = load(ranks->shared->slots[rank], first + index, type);
      if (operation == SUM || operation == AVERAGE) result += next;
      else if ((operation == MAXIMUM) == (next > result)) result = next;
    }
    store(to, index, type, operation == AVERAGE ? result / ranks->size : result);
  }
  return 0;
}

API(ncclAllReduce, void *from, void *to, size_t count, int type, int operation, group *ranks) {
  return reduce(ranks, from, to, count, 0, count, type, operation);
}
API(ncclReduceScatter, void *from, void *to, size_t count, int type, int operation, group *ranks) {
  return reduce(ranks, from, to, count * ranks->size, count * ranks->rank, count, type, operation);
}
API(ncclAllGather, void *from, char *to, size_t count, int type, group *ranks) {
  size_t size = count * WIDTH[type];
  publish(ranks, from, size);
  for (int rank = 0; rank < ranks->size; rank++) copy(to + rank * size, ranks->shared->slots[rank], size);
  return 0;
}
API(ncclBroadcast, void *from, void *to, size_t count, int type, int root, group *ranks) {
  publish(ranks, ranks->rank == root ? from : NULL, count * WIDTH[type]);
  return copy(to, ranks->shared->slots[root], count * WIDTH[type]);
}
API(ncclBcast, void *buffer, size_t count, int type, int root, group *ranks) {
  return simulated_ncclBroadcast(buffer, buffer, count, type, root, ranks);
}
