// Stands in for libvulkan.so.1 and passes every call on to the file that REAL_VULKAN names.
// While VULKAN_FAULT is "lost" or "full", it plays a driver that has lost its device or has no memory left.
// "lost at the next pipeline" becomes "lost" when one is created.
// While the file that VULKAN_GATE names exists, creating a pipeline adds a byte to it and waits for its removal.
// It writes how many bytes the driver holds to the file that VULKAN_HELD names, and reports them as the use of
// a 50 GiB memory budget.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4, MAX_BLOCKS = 1024 };

typedef void *(*lookup)(void *, const char *);
typedef struct { int type; void *next; uint64_t size; } allocate_info;
typedef struct { char name[256]; uint32_t version; } extension;
typedef struct { void *before[6]; uint32_t count; const char **extensions; void *features; } device_info;
typedef struct budget { int type; struct budget *next; uint64_t offered[16], used[16]; } budget;

static lookup real_device_lookup;
static int (*real_counter)(void *, void *, uint64_t *);
static int (*real_wait)(void *, void *, uint64_t);
static int (*real_submit)(void *, uint32_t, void *, void *);
static int (*real_allocate)(void *, allocate_info *, void *, void **);
static void (*real_free)(void *, void *, void *);
static int (*real_extensions)(void *, const char *, uint32_t *, extension *);
static int (*real_pipelines)(void *, void *, uint32_t, void *, void *, void *);
static int (*real_create)(void *, device_info *, void *, void **);
static void (*real_properties)(void *, budget *);

static struct { void *memory; uint64_t size; } blocks[MAX_BLOCKS];
static unsigned long long held;
static const extension budget_extension = {"VK_EXT_memory_budget", 1};

static int fault(const char *name) {
	const char *value = getenv("VULKAN_FAULT");
	return value && !strcmp(value, name);
}

// Replaces the block `old` in the table, where NULL is a free entry.
static void account(void *old, void *memory, uint64_t size) {
	int i = 0;
	while (blocks[i].memory != old)
		if (++i == MAX_BLOCKS) abort();
	held += size - blocks[i].size;
	blocks[i].memory = memory;
	blocks[i].size = size;
	FILE *file = fopen(getenv("VULKAN_HELD"), "w");
	fprintf(file, "%llu", held);
	fclose(file);
}

static int my_counter(void *d, void *s, uint64_t *v) { return fault("lost") ? DEVICE_LOST : real_counter(d, s, v); }
static int my_wait(void *d, void *i, uint64_t t) { return fault("lost") ? DEVICE_LOST : real_wait(d, i, t); }
static int my_submit(void *q, uint32_t n, void *s, void *f) { return fault("lost") ? DEVICE_LOST : real_submit(q, n, s, f); }

static void wait_at_gate(void) {
	const char *path = getenv("VULKAN_GATE");
	int gate = open(path, O_WRONLY | O_APPEND);
	if (gate < 0) return;
	if (write(gate, "x", 1) != 1) abort();
	close(gate);
	while (access(path, F_OK) == 0) usleep(1000);
}

static int my_pipelines(void *device, void *cache, uint32_t n, void *infos, void *callbacks, void *pipelines) {
	if (fault("lost at the next pipeline")) setenv("VULKAN_FAULT", "lost", 1);
	wait_at_gate();
	return real_pipelines(device, cache, n, infos, callbacks, pipelines);
}

static int my_allocate(void *device, allocate_info *info, void *callbacks, void **memory) {
	int result = fault("full") ? OUT_OF_DEVICE_MEMORY : real_allocate(device, info, callbacks, memory);
	if (result == 0) account(NULL, *memory, info->size);
	return result;
}

static void my_free(void *device, void *memory, void *callbacks) {
	account(memory, NULL, 0);
	real_free(device, memory, callbacks);
}

static int my_extensions(void *adapter, const char *layer, uint32_t *count, extension *list) {
	int result = real_extensions(adapter, layer, count, list);
	if (list) list[*count] = budget_extension;
	++*count;
	return result;
}

static int my_create(void *adapter, device_info *info, void *callbacks, void **device) {
	const char *names[info->count + 1];
	device_info own = *info;
	own.count = 0;
	own.extensions = names;
	for (uint32_t i = 0; i < info->count; i++)
		if (strcmp(info->extensions[i], budget_extension.name)) names[own.count++] = info->extensions[i];
	return real_create(adapter, &own, callbacks, device);
}

// wgpu chains only the budget to this query.
static void my_properties(void *adapter, budget *properties) {
	real_properties(adapter, properties);
	for (int i = 0; properties->next && i < 16; i++) {
		properties->next->offered[i] = 50ull << 30;
		properties->next->used[i] = held;
	}
}

#define REPLACE(text, stem) if (found && !strcmp(name, text)) return real_##stem = found, my_##stem

static void *my_device_lookup(void *device, const char *name) {
	void *found = real_device_lookup(device, name);
	REPLACE("vkGetSemaphoreCounterValue", counter);
	REPLACE("vkWaitSemaphores", wait);
	REPLACE("vkQueueSubmit", submit);
	REPLACE("vkCreateComputePipelines", pipelines);
	REPLACE("vkAllocateMemory", allocate);
	REPLACE("vkFreeMemory", free);
	return found;
}

void *vkGetInstanceProcAddr(void *instance, const char *name) {
	lookup real = dlsym(dlopen(getenv("REAL_VULKAN"), RTLD_NOW), "vkGetInstanceProcAddr");
	void *found = real(instance, name);
	REPLACE("vkGetDeviceProcAddr", device_lookup);
	REPLACE("vkEnumerateDeviceExtensionProperties", extensions);
	REPLACE("vkCreateDevice", create);
	REPLACE("vkGetPhysicalDeviceMemoryProperties2KHR", properties);
	return found;
}
