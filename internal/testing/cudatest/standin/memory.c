// This file has device memory, which is host memory here, and pinned memory.
#include <sys/mman.h>
#include "standin.h"

#define GRANULE ((size_t)2 << 20)

typedef struct { size_t size; int refs; } Handle;
// A granule of addresses has no handle while it is not mapped. It is part of the mapping with some serial number.
typedef struct { Handle *handle; long serial; int usable; } Granule;
// A region is pinned memory, which has no granules, or a reservation of device addresses.
typedef struct Region { uintptr_t at; size_t size, mapped; Granule *granules; struct Region *next; } Region;

static Region *regions;
static size_t deviceBytes, pinnedBytes;
long mappings;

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

// granulesAt returns the first granule of a range, or NULL unless that is whole granules of one reservation.
static Granule *granulesAt(uintptr_t at, size_t size) {
    Region *r = find(at);
    if (!r || !r->granules || !size || (at | size) % GRANULE || size > r->at + r->size - at) return NULL;
    return r->granules + (at - r->at) / GRANULE;
}

int mappedBy(uintptr_t at, size_t size, long serial) {
    Region *r = find(at);
    if (!r || size > r->at + r->size - at) return 0;
    for (size_t i = (at - r->at) / GRANULE; r->granules && i * GRANULE < at - r->at + size; i++)
        if (!r->granules[i].usable || r->granules[i].serial > serial) return 0;
    return 1;
}

int accessible(uintptr_t at, size_t size) { return mappedBy(at, size, mappings); }

// makeUsable leaves in new memory no zeros that anyone may rely on.
static int makeUsable(uintptr_t at, size_t size) {
    if (mprotect((void *)at, size, PROT_READ | PROT_WRITE)) return OUT_OF_MEMORY;
    memset((void *)at, 0xcd, size < 16384 ? size : 16384);
    return 0;
}

static void *blank(uintptr_t at, size_t size, int flags) {
    return mmap((void *)at, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

static int addRegion(uintptr_t *at, size_t size, int pinned) {
    char *bytes = blank(0, size + GRANULE, 0);
    if (bytes == MAP_FAILED) return OUT_OF_MEMORY;
    size_t skipped = -(uintptr_t)bytes % GRANULE;
    munmap(bytes, skipped);
    munmap(bytes + skipped + size, GRANULE - skipped);
    Region *r = malloc(sizeof *r);
    *r = (Region){*at = (uintptr_t)bytes + skipped, size, 0, pinned ? NULL : calloc(size / GRANULE, sizeof(Granule)), regions};
    regions = r;
    live++;
    return pinned ? makeUsable(*at, size) : 0;
}

// removeFound frees the region that find has just returned.
static int removeFound(void) {
    Region *r = regions;
    regions = r->next;
    munmap((void *)r->at, r->size);
    free(r->granules);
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
    return size % GRANULE ? INVALID_VALUE : addRegion(at, size, 0);
}

int cuMemAddressFree(uintptr_t at, size_t size) {
    ENTER_EVEN_IF_DEAD;
    Region *r = find(at);
    return r && r->at == at && r->size == size && r->granules && !r->mapped ? removeFound() : INVALID_VALUE;
}

int cuMemMap(uintptr_t at, size_t size, size_t offset, Handle *handle, uint64_t flags) {
    ENTER;
    Granule *g = granulesAt(at, size);
    if (!g || offset || handle->size != size) return INVALID_VALUE;
    for (size_t i = 0; i < size / GRANULE; i++)
        if (g[i].handle) return INVALID_VALUE;
    mappings++;
    for (size_t i = 0; i < size / GRANULE; i++) g[i] = (Granule){handle, mappings};
    find(at)->mapped += size;
    handle->refs++;
    return 0;
}

// wholeMappings is granulesAt for a range that has no gap, and no mere part of a mapping.
static Granule *wholeMappings(uintptr_t at, size_t size) {
    Granule *g = granulesAt(at, size);
    for (size_t i = 0, n; g && i < size / GRANULE; i += n) {
        if (!g[i].handle) return NULL;
        n = g[i].handle->size / GRANULE;
        if (i + n > size / GRANULE || g[i + n - 1].serial != g[i].serial) return NULL;
    }
    return g;
}

int cuMemSetAccess(uintptr_t at, size_t size, const int *access, size_t count) {
    ENTER;
    Granule *g = wholeMappings(at, size);
    if (!g || count != 1 || access[0] != 1 || access[2] != 3) return INVALID_VALUE;
    for (size_t i = 0; i < size / GRANULE; i++)
        if (g[i].usable++) return object("setting the access of memory that may be in use");
    return makeUsable(at, size);
}

int cuMemUnmap(uintptr_t at, size_t size) {
    ENTER_EVEN_IF_DEAD;
    Granule *g = wholeMappings(at, size);
    if (!g) return INVALID_VALUE;
    if (!fault && queuedWorkUses(at, size)) return object("unmapping memory under unfinished work");
    for (size_t i = 0, n; i < size / GRANULE; i += n) {
        n = g[i].handle->size / GRANULE;
        unref(g[i].handle);
    }
    memset(g, 0, size / GRANULE * sizeof *g);
    find(at)->mapped -= size;
    return blank(at, size, MAP_FIXED) == MAP_FAILED ? UNKNOWN : 0;
}

int cuMemHostAlloc(uintptr_t *at, size_t size, unsigned flags) {
    ENTER;
    if (pinnedBytes + size > (size_t)setting("PINNABLE", 65536) << 20) return OUT_OF_MEMORY;
    int result = addRegion(at, size, 1);
    if (!result) pinnedBytes += size;
    return result;
}

int cuMemFreeHost(uintptr_t at) {
    ENTER_EVEN_IF_DEAD;
    awaitEverything();
    Region *r = find(at);
    if (!r || r->at != at || r->granules) return INVALID_VALUE;
    pinnedBytes -= r->size;
    return removeFound();
}
