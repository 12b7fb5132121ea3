// A stand-in for libcuda, for machines without a GPU. It has two imaginary GPUs, which share one context.
//
// It has no threads. Streams advance in a random order, a few steps whenever somebody asks about their work, so work
// that is not ordered by an event does run out of order. A call that the real driver would refuse gets that error.
// One that would corrupt memory or crash there draws an objection: a line on standard error, and a dead context.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_CONTEXT = 201,
    NO_BINARY = 209, INVALID_PTX = 218, UNSUPPORTED_PTX_VERSION = 222, INVALID_HANDLE = 400, NOT_FOUND = 500,
    NOT_READY = 600, ILLEGAL_ADDRESS = 700, MISALIGNED_ADDRESS = 716, LAUNCH_FAILED = 719, UNKNOWN = 999,
};
enum { MAX_PARAMS = 16, MAX_PARAM_BYTES = 256, NAME = 64 };

typedef struct Function {
    char name[NAME];
    int paramCount, sharedMemory, length;
    struct { char name[NAME]; size_t offset, size; } params[MAX_PARAMS];
    struct Instruction *code;
    struct Module *module;
} Function;

typedef struct Module { int count; Function functions[32]; } Module;

typedef struct {
    Function *function;
    unsigned grid[3], block[3];
    _Alignas(8) char params[MAX_PARAM_BYTES];
} Launch;

typedef struct Stream Stream;
// An event stands for a stream's having finished so many steps. If it is timed, the last of them notes the nanoseconds.
typedef struct { Stream *stream; long steps; int timed; int64_t at; } Event;

typedef struct Step {
    enum { COPY, SET, LAUNCH, WAIT, STAMP } kind;
    uintptr_t dst, src;
    size_t size, width;
    uint32_t value;
    Event after, *stamped;
    Launch launch;
    // mappings is their count when the step became a node of a graph.
    long mappings;
    struct Step *next;
} Step;

// lock guards everything. ENTER takes it until the function returns, and checks the thread's context.
extern pthread_mutex_t lock;
extern __thread int contextDepth;
// fault is the error that has killed the context, or 0.
extern int fault;
// live counts the objects that must be freed, and stalls the calls that have waited for running work.
extern long live, stalls;
// mappings counts those that have been made, which gives each a serial number.
extern long mappings;
void unlock(int *);
#define LOCK __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&lock)
#define ENTER_EVEN_IF_DEAD LOCK; if (!contextDepth) return INVALID_CONTEXT
#define ENTER ENTER_EVEN_IF_DEAD; if (fault) return fault

int object(const char *what);
int setting(const char *name, int otherwise);
int accessible(uintptr_t at, size_t size);
// mappedBy is accessible for memory whose mappings have at most some serial number.
int mappedBy(uintptr_t at, size_t size, long serial);
int queuedWorkUses(uintptr_t at, size_t size);
void awaitEverything(void);
int push(Stream *, Step);
int run(const Launch *);
