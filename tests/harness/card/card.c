/* Simulated NVIDIA cards: they count allocations and run no kernel. Preloaded into a real CUDA build.
 *
 * $CARD_FOLDER/cards has a line for each: "usable MiB, compute capability, name". A process keeps the bytes that it
 * holds on each card in $CARD_FOLDER/held/PID, and a lock on that file for as long as it lives.
 *
 * $CARD_FOLDER/overhead has three sizes in MiB: an empty context; what a server's kernels add to that; and what it
 * takes with the first batch that follows its first answer.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <driver_types.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CARDS = 8, BLOCKS = 8192, SHARED_POOL = 121 };
static struct { size_t size; int capability; char name[64]; } cards[CARDS];
static struct { void *at; size_t size; int card; } blocks[BLOCKS];
static size_t held[CARDS], context_mib, kernels_mib, growth_mib;
static int has_context[CARDS], has_kernels[CARDS], has_grown[CARDS], has_answered;
static int visible[CARDS], visible_count = -1, own_file = -1;
static __thread int current;

static char *path_of(const char *name) {
    static __thread char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("CARD_FOLDER"), name);
    return path;
}

static void find_cards(void) {
    if (visible_count >= 0) return;
    int count = 0;
    FILE *file = fopen(path_of("cards"), "r");
    for (size_t mib; count < CARDS && fscanf(file, "%zu, %d, %63[^\n]", &mib, &cards[count].capability, cards[count].name) == 3;)
        cards[count++].size = mib << 20;
    fclose(file);
    file = fopen(path_of("overhead"), "r");
    if (fscanf(file, "%zu %zu %zu", &context_mib, &kernels_mib, &growth_mib) != 3) abort();
    fclose(file);
    char *picked = strdup(getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2,3,4,5,6,7");
    visible_count = 0;
    for (char *word = strtok(picked, ","); word; word = strtok(NULL, ",")) {
        int index = atoi(strncmp(word, "GPU-", 4) ? word : word + 4); /* a UUID here begins with the index */
        if (index >= 0 && index < count) visible[visible_count++] = index;
    }
}

static void note(int card, long change) {
    if (own_file < 0) {
        char name[32];
        snprintf(name, sizeof name, "held/%d", getpid());
        own_file = open(path_of(name), O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
        flock(own_file, LOCK_EX);
    }
    held[card] += change;
    if (pwrite(own_file, held, sizeof held, 0) < 0) abort();
}

static size_t available(int card) {
    size_t used = 0, theirs[CARDS];
    DIR *folder = opendir(path_of("held"));
    for (struct dirent *entry; (entry = readdir(folder));) {
        int file = openat(dirfd(folder), entry->d_name, O_RDONLY | O_CLOEXEC);
        int alive = flock(file, LOCK_SH | LOCK_NB) != 0;
        if (alive && read(file, theirs, sizeof theirs) == sizeof theirs) used += theirs[card];
        close(file);
    }
    closedir(folder);
    return used < cards[card].size ? cards[card].size - used : 0;
}

static int take_once(int *taken, size_t mib) {
    int card = visible[current];
    if (taken[card]) return cudaSuccess;
    if (mib << 20 > available(card)) return cudaErrorMemoryAllocation;
    taken[card] = 1;
    note(card, mib << 20);
    return cudaSuccess;
}

static int use_the_card(void) { return take_once(has_context, context_mib) ?: take_once(has_kernels, kernels_mib); }

int cuDriverGetVersion(int *version) { *version = 13000; return cudaSuccess; }
int cuInit(unsigned flags) { find_cards(); return cudaSuccess; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return take_once(has_context, context_mib); }

int cudaGetDeviceCount(int *count) {
    find_cards();
    *count = visible_count;
    return visible_count ? cudaSuccess : cudaErrorNoDevice;
}

int cudaSetDevice(int device) { current = device; return cudaSuccess; }
int cudaGetDevice(int *device) { *device = current; return cudaSuccess; }

int cudaMemGetInfo(size_t *free, size_t *total) {
    *total = cards[visible[current]].size, *free = available(visible[current]);
    /* A real server has its context by now. Here it is taken later, so that a card that is only asked stays empty. */
    size_t to_come = has_kernels[visible[current]] ? 0 : (context_mib + kernels_mib) << 20;
    *free = *free > to_come ? *free - to_come : 0;
    return cudaSuccess;
}

const char *cudaGetErrorString(int error) {
    if (error == cudaErrorNoDevice) return "no CUDA-capable device is detected";
    return error == cudaErrorMemoryAllocation ? "out of memory" : "an error of the simulated card";
}

int cudaGetDeviceProperties(struct cudaDeviceProp *found, int device) {
    int card = visible[device], capability = cards[card].capability;
    *found = (struct cudaDeviceProp){
        .major = capability / 10, .minor = capability % 10, .integrated = capability == SHARED_POOL,
        .totalGlobalMem = cards[card].size, .pciBusID = card + 1, .warpSize = 32, .multiProcessorCount = 82,
        .sharedMemPerBlock = 49152, .sharedMemPerBlockOptin = 101376};
    strcpy(found->name, cards[card].name);
    return cudaSuccess;
}

/* Its name in CUDA 12. */
int cudaGetDeviceProperties_v2(struct cudaDeviceProp *found, int device) { return cudaGetDeviceProperties(found, device); }

int cudaDeviceGetPCIBusId(char *text, int size, int device) {
    snprintf(text, size, "0000:%02x:00.0", visible[device] + 1);
    return cudaSuccess;
}

/* Address space only: no page of it is ever touched. */
int cudaMalloc(void **at, size_t size) {
    int card = visible[current], slot = 0;
    while (slot < BLOCKS && blocks[slot].at) slot++;
    if (slot == BLOCKS || use_the_card() || size > available(card)) return cudaErrorMemoryAllocation;
    *at = mmap(0, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    blocks[slot].at = *at, blocks[slot].size = size, blocks[slot].card = card;
    note(card, size);
    return cudaSuccess;
}

int cuCtxSetCurrent(void *context) { return cudaSuccess; }
int cuMemAlloc_v2(void **at, size_t size) { return cudaMalloc(at, size); }

int cudaFree(void *at) {
    for (int slot = 0; at && slot < BLOCKS; slot++) {
        if (blocks[slot].at != at) continue;
        munmap(at, blocks[slot].size + 1);
        note(blocks[slot].card, -(long)blocks[slot].size);
        blocks[slot].at = NULL;
    }
    return cudaSuccess;
}

int cudaMallocHost(void **at, size_t size) {
    return use_the_card() || posix_memalign(at, 256, size) ? cudaErrorMemoryAllocation : cudaSuccess;
}
int cudaFreeHost(void *at) { free(at); return cudaSuccess; }

int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind) {
    if (kind == cudaMemcpyDeviceToHost) memset(to, 0, size), has_answered = 1;
    int is_a_batch = kind == cudaMemcpyHostToDevice && has_answered && size >= 1 << 19;
    return is_a_batch ? take_once(has_grown, growth_mib) : cudaSuccess;
}

int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *count) { *count = 2; return cudaSuccess; }
int cuDeviceGetAttribute(int *value) { *value = 0; return cudaSuccess; } /* so: no virtual memory management */

/* What CUB asks before it sorts. */
int cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = cards[visible[device]].capability / 10; break;
    case cudaDevAttrComputeCapabilityMinor: *value = cards[visible[device]].capability % 10; break;
    case cudaDevAttrMultiProcessorCount: *value = 82; break;
    case cudaDevAttrMaxGridDimX: *value = 1 << 30; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *value = 49152; break;
    default: *value = 0;
    }
    return cudaSuccess;
}

int cudaDeviceCanAccessPeer(int *can) { *can = 0; return cudaSuccess; }
int cudaStreamCreateWithFlags(void **stream) { *stream = blocks; return cudaSuccess; }
int cudaEventCreateWithFlags(void **event) { *event = blocks; return cudaSuccess; }
int cudaStreamIsCapturing(void *stream, int *status) { *status = 0; return cudaSuccess; }
int cudaFuncGetAttributes(struct cudaFuncAttributes *found) {
    int capability = cards[visible[current]].capability;
    *found = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .ptxVersion = capability, .binaryVersion = capability};
    return cudaSuccess;
}
void **__cudaRegisterFatBinary(void) { static void *handle; return &handle; }

/* Reading a hollow model ahead would fill the page cache with zeros, for a minute. */
void *mmap(void *at, size_t size, int access, int flags, int file, off_t offset) {
    return (void *)syscall(SYS_mmap, at, size, access, flags & ~MAP_POPULATE, file, offset);
}
int posix_madvise(void *at, size_t size, int advice) { return 0; }
