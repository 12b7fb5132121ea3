// This file has device memory, which is host memory here, and pinned memory.
#include <sys/mman.h>
#include "standin.h"

#define GRANULE ((size_t)2 << 20)

typedef struct { size_t size; int refs; } Handle;
typedef enum { RESERVED, MAPPED, ACCESSIBLE, PINNED } State;
typedef struct Region { uintptr_t at; size_t size; State state; Handle *handle; struct Region *next; } Region;

static Region *regions;
static size_t deviceBytes, pinnedBytes;

static size_t capacity(void) { return (size_t)setting("MEBIBYTES", 8192) << 20; }

long standinPinnedBytes(void) { LOCK; return pinnedBytes; }

// find moves the region that holds an address to the front, since kernels use few.
static Region *find(uintptr_t at) {
    for (Region **link = &regions, *r; (r = *link); link = &r->next) {
        if (at - r->at >= r->size) continue;
        *link = r->next;
        r->next = regions;
        return regions = r;
    }
    return NULL;
}

static Region *exactly(uintptr_t at, size_t size) {
    Region *r = find(at);
    return r && r->at == at && r->size == size ? r : NULL;
}

int accessible(uintptr_t at, size_t size) {
    Region *r = find(at);
    return r && r->state >= ACCESSIBLE && size <= r->at + r->size - at;
}

static int addRegion(uintptr_t *at, size_t size, State state) {
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED) return OUT_OF_MEMORY;
    memset(bytes, 0xcd, size < 16384 ? size : 16384); // New memory holds no zeros that anyone may rely on.
    Region *r = malloc(sizeof *r);
    *r = (Region){*at = (uintptr_t)bytes, size, state, NULL, regions};
    regions = r;
    live++;
    return 0;
}

// removeFound frees the region that find has just returned.
static int removeFound(void) {
    Region *r = regions;
    regions = r->next;
    munmap((void *)r->at, r->size);
    free(r);
    live--;
    return 0;
}

static int unref(Handle *h) {
    if (--h->refs) return 0;
    deviceBytes -= h->size;
    free(h);
    live--;
    return 0;
}

int cuDeviceTotalMem_v2(size_t *total, int device) { *total = capacity(); return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { ENTER; *total = capacity(); *free = *total - deviceBytes; return 0; }
int cuMemGetAllocationGranularity(size_t *size, const void *properties, int option) { *size = GRANULE; return 0; }

int cuMemCreate(Handle **handle, size_t size, const int *properties, uint64_t flags) {
    ENTER;
    if (!size || size % GRANULE || properties[0] != 1 || properties[2] != 1) return INVALID_VALUE;
    if (size > capacity() - deviceBytes) return OUT_OF_MEMORY;
    *handle = malloc(sizeof **handle);
    **handle = (Handle){size, 1};
    deviceBytes += size;
    live++;
    return 0;
}

int cuMemRelease(Handle *handle) { ENTER_EVEN_IF_DEAD; return unref(handle); }

int cuMemAddressReserve(uintptr_t *at, size_t size, size_t alignment, uintptr_t hint, uint64_t flags) {
    ENTER;
    return size % GRANULE ? INVALID_VALUE : addRegion(at, size, RESERVED);
}

int cuMemAddressFree(uintptr_t at, size_t size) {
    ENTER_EVEN_IF_DEAD;
    Region *r = exactly(at, size);
    return r && r->state == RESERVED ? removeFound() : INVALID_VALUE;
}

int cuMemMap(uintptr_t at, size_t size, size_t offset, Handle *handle, uint64_t flags) {
    ENTER;
    Region *r = exactly(at, size);
    if (!r || r->state != RESERVED || offset || handle->size != size) return INVALID_VALUE;
    r->state = MAPPED;
    r->handle = handle;
    handle->refs++;
    return 0;
}

int cuMemSetAccess(uintptr_t at, size_t size, const int *access, size_t count) {
    ENTER;
    Region *r = exactly(at, size);
    if (!r || r->state != MAPPED || count != 1 || access[0] != 1 || access[2] != 3) return INVALID_VALUE;
    r->state = ACCESSIBLE;
    return 0;
}

int cuMemUnmap(uintptr_t at, size_t size) {
    ENTER_EVEN_IF_DEAD;
    Region *r = exactly(at, size);
    if (!r || !r->handle) return INVALID_VALUE;
    if (!fault && queuedWorkUses(at, size)) return object("unmapping memory under unfinished work");
    Handle *handle = r->handle;
    r->state = RESERVED;
    r->handle = NULL;
    return unref(handle);
}

int cuMemHostAlloc(uintptr_t *at, size_t size, unsigned flags) {
    ENTER;
    int result = addRegion(at, size, PINNED);
    if (!result) pinnedBytes += size;
    return result;
}

int cuMemFreeHost(uintptr_t at) {
    ENTER_EVEN_IF_DEAD;
    awaitEverything();
    Region *r = find(at);
    if (!r || r->at != at || r->state != PINNED) return INVALID_VALUE;
    pinnedBytes -= r->size;
    return removeFound();
}
