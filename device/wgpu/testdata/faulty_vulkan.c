// Stands in for libvulkan.so.1 and passes every call on to the file that REAL_VULKAN names.
// While VULKAN_FAULT is "lost" or "full", it plays a driver that has lost its device or has no memory left.
// It writes how many bytes the driver holds to the file that VULKAN_HELD names.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4, MAX_BLOCKS = 1024 };

typedef void *(*lookup)(void *, const char *);
typedef struct { int type; void *next; uint64_t size; } allocate_info;

static lookup real_device_lookup;
static int (*real_counter)(void *, void *, uint64_t *);
static int (*real_wait)(void *, void *, uint64_t);
static int (*real_submit)(void *, uint32_t, void *, void *);
static int (*real_allocate)(void *, allocate_info *, void *, void **);
static void (*real_free)(void *, void *, void *);

static struct { void *memory; uint64_t size; } blocks[MAX_BLOCKS];

static int fault(const char *name) {
	const char *value = getenv("VULKAN_FAULT");
	return value && !strcmp(value, name);
}

// Replaces the block `old` in the table, where NULL is a free entry.
static void account(void *old, void *memory, uint64_t size) {
	int i = 0;
	while (blocks[i].memory != old)
		if (++i == MAX_BLOCKS) abort();
	blocks[i].memory = memory;
	blocks[i].size = size;
	unsigned long long held = 0;
	for (i = 0; i < MAX_BLOCKS; i++) held += blocks[i].size;
	FILE *file = fopen(getenv("VULKAN_HELD"), "w");
	fprintf(file, "%llu", held);
	fclose(file);
}

static int my_counter(void *d, void *s, uint64_t *v) { return fault("lost") ? DEVICE_LOST : real_counter(d, s, v); }
static int my_wait(void *d, void *i, uint64_t t) { return fault("lost") ? DEVICE_LOST : real_wait(d, i, t); }
static int my_submit(void *q, uint32_t n, void *s, void *f) { return fault("lost") ? DEVICE_LOST : real_submit(q, n, s, f); }

static int my_allocate(void *device, allocate_info *info, void *callbacks, void **memory) {
	int result = fault("full") ? OUT_OF_DEVICE_MEMORY : real_allocate(device, info, callbacks, memory);
	if (result == 0) account(NULL, *memory, info->size);
	return result;
}

static void my_free(void *device, void *memory, void *callbacks) {
	account(memory, NULL, 0);
	real_free(device, memory, callbacks);
}

#define REPLACE(text, stem) if (found && !strcmp(name, text)) return real_##stem = found, my_##stem

static void *my_device_lookup(void *device, const char *name) {
	void *found = real_device_lookup(device, name);
	REPLACE("vkGetSemaphoreCounterValue", counter);
	REPLACE("vkWaitSemaphores", wait);
	REPLACE("vkQueueSubmit", submit);
	REPLACE("vkAllocateMemory", allocate);
	REPLACE("vkFreeMemory", free);
	return found;
}

void *vkGetInstanceProcAddr(void *instance, const char *name) {
	lookup real = dlsym(dlopen(getenv("REAL_VULKAN"), RTLD_NOW), "vkGetInstanceProcAddr");
	void *found = real(instance, name);
	REPLACE("vkGetDeviceProcAddr", device_lookup);
	return found;
}
