// This file has device memory, which is host memory here, and pinned memory.
#include <sys/mman.h>
#include "standin.h"

#define GRANULE ((size_t)2 << 20)

typedef struct { size_t size; int refs; } Handle;
// A region of device addresses is mapped from its start, piece by piece, and is accessible up to some piece.
typedef struct Piece { Handle *handle; struct Piece *before; } Piece;
typedef struct Region { uintptr_t at; size_t size, mapped, usable; int pinned; Piece *last; struct Region *next; } Region;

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

int accessible(uintptr_t at, size_t size) {
    Region *r = find(at);
    return r && at + size <= r->at + r->usable;
}

// makeUsable leaves in new memory no zeros that anyone may rely on.
static int makeUsable(Region *r, size_t size) {
    char *bytes = (char *)r->at + r->usable;
    if (mprotect(bytes, size, PROT_READ | PROT_WRITE)) return OUT_OF_MEMORY;
    memset(bytes, 0xcd, size < 16384 ? size : 16384);
    r->usable += size;
    return 0;
}

static int addRegion(uintptr_t *at, size_t size, int pinned) {
    void *bytes = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED) return OUT_OF_MEMORY;
    Region *r = malloc(sizeof *r);
    *r = (Region){*at = (uintptr_t)bytes, size, .pinned = pinned, .next = regions};
    regions = r;
    live++;
    return pinned ? makeUsable(r, size) : 0;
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
    return size % GRANULE ? INVALID_VALUE : addRegion(at, size, 0);
}

int cuMemAddressFree(uintptr_t at, size_t size) {
    ENTER_EVEN_IF_DEAD;
    Region *r = find(at);
    return r && r->at == at && r->size == size && !r->pinned && !r->mapped ? removeFound() : INVALID_VALUE;
}

int cuMemMap(uintptr_t at, size_t size, size_t offset, Handle *handle, uint64_t flags) {
    ENTER;
    Region *r = find(at);
    if (!r || r->pinned || at != r->at + r->mapped || size > r->size - r->mapped || offset || handle->size != size) return INVALID_VALUE;
    Piece *piece = malloc(sizeof *piece);
    *piece = (Piece){handle, r->last};
    r->last = piece;
    r->mapped += size;
    handle->refs++;
    return 0;
}

int cuMemSetAccess(uintptr_t at, size_t size, const int *access, size_t count) {
    ENTER;
    Region *r = find(at);
    if (!r || at != r->at + r->usable || size != r->mapped - r->usable || count != 1 || access[0] != 1 || access[2] != 3) return INVALID_VALUE;
    return makeUsable(r, size);
}

int cuMemUnmap(uintptr_t at, size_t size) {
    ENTER_EVEN_IF_DEAD;
    Region *r = find(at);
    if (!r || at + size != r->at + r->mapped) return INVALID_VALUE;
    size_t whole = 0;
    for (Piece *p = r->last; whole < size; p = p->before) whole += p->handle->size;
    if (whole != size) return INVALID_VALUE;
    if (!fault && queuedWorkUses(at, size)) return object("unmapping memory under unfinished work");
    for (Piece *p; r->at + r->mapped > at; free(p)) {
        r->last = (p = r->last)->before;
        r->usable = r->mapped -= p->handle->size;
        unref(p->handle);
    }
    return 0;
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
    if (!r || r->at != at || !r->pinned) return INVALID_VALUE;
    pinnedBytes -= r->size;
    return removeFound();
}
