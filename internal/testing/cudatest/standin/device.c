// This file has the devices, the context, and what tests use to look inside.
#include "standin.h"

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
__thread int contextDepth;
int fault;
long live, stalls;
static int retained;

void unlock(int *unused) { pthread_mutex_unlock(&lock); }

int object(const char *what) {
    fprintf(stderr, "the stand-in CUDA driver objects to %s\n", what);
    return fault = UNKNOWN;
}

// setting reads a number from SETTINGS, a list of NAME=VALUE that is given when the library is built.
int setting(const char *name, int otherwise) {
    const char *built = strstr(SETTINGS, name);
    return built ? atoi(built + strlen(name) + 1) : otherwise;
}

long standinStalls(void) { LOCK; return stalls; }

int cuDriverGetVersion(int *version) { *version = setting("VERSION", 13000); return 0; }
int cuInit(unsigned flags) { return setting("INIT_ERROR", 0); }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return index < 0 || index > 1 ? INVALID_DEVICE : 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Stand-in %d", device); return 0; }
int cuDeviceGetUuid_v2(char *id, int device) { memset(id, 0xa0 + device, 16); return 0; }

int cuGetErrorName(int code, const char **name) {
    *name = code == ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : code == LAUNCH_FAILED ? "CUDA_ERROR_LAUNCH_FAILED" : "CUDA_ERROR";
    return 0;
}

int cuGetErrorString(int code, const char **text) { *text = "refused by the stand-in"; return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case 75: *value = 9; return 0;
    case 76: *value = 0; return 0;
    case 102: *value = setting("VIRTUAL_MEMORY", 1); return 0;
    }
    return INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(void **context, int device) { LOCK; retained++; *context = &retained; return 0; }

// Unlike the real driver, this one recovers from a fault once the context is released, so that tests can go on.
int cuDevicePrimaryCtxRelease_v2(int device) {
    LOCK;
    if (!retained) return INVALID_CONTEXT;
    if (--retained) return 0;
    int result = live && !fault ? object("objects that outlive their context") : 0;
    live = fault = 0;
    return result;
}

int cuCtxPushCurrent_v2(void *context) {
    LOCK;
    if (context != &retained || !retained) return INVALID_CONTEXT;
    contextDepth++;
    return 0;
}

int cuCtxPopCurrent_v2(void **context) {
    LOCK;
    if (!contextDepth) return object("popping a context from a thread that has none");
    contextDepth--;
    return 0;
}

int cuCtxGetStreamPriorityRange(int *least, int *greatest) { ENTER; *least = 0; *greatest = -5; return 0; }
