// This file checks copies, fills and launches, and adds them to streams and to graphs.
#include "standin.h"

// A graph is a chain of steps, and a node is one of them. An executable graph is a copy of one.
typedef struct { Step *first, *last; } Graph;

static long graphLaunches, graphs;

long standinGraphLaunches(void) { LOCK; return graphLaunches; }
long standinGraphs(void) { LOCK; return graphs; }

static int checkMemory(const Step *s) {
    if (s->kind == LAUNCH) return s->launch.function->module->count ? 0 : object("launching a kernel whose module was unloaded");
    if (s->kind == SET && s->dst % s->width) return INVALID_VALUE;
    if (!accessible(s->dst, s->size)) return object("writing memory that is not mapped or pinned");
    if (s->kind == SET) return 0;
    if (!accessible(s->src, s->size)) return object("a copy of memory that is not mapped or pinned");
    return s->dst < s->src + s->size && s->src < s->dst + s->size ? object("a copy that overlaps itself") : 0;
}

static int enqueue(Stream *s, Step step) { return checkMemory(&step) ?: push(s, step); }

typedef struct { Function *f; unsigned grid[3], block[3], sharedMemory; void **params; } KernelNode;

static int makeLaunch(Step *step, const KernelNode *k) {
    const unsigned *g = k->grid, *b = k->block;
    if (!g[0] || !g[1] || !g[2] || g[0] >> 31 || g[1] >> 16 || g[2] >> 16) return INVALID_VALUE;
    if (!b[0] || !b[1] || !b[2] || b[0] * b[1] * b[2] > 1024 || k->sharedMemory > k->f->sharedMemory) return INVALID_VALUE;
    if (g[0] == setting("REFUSED_GRID", 0)) return INVALID_VALUE;
    *step = (Step){LAUNCH, .launch = {k->f, {g[0], g[1], g[2]}, {b[0], b[1], b[2]}}};
    for (int i = 0; i < k->f->paramCount; i++) memcpy(step->launch.params + k->f->params[i].offset, k->params[i], k->f->params[i].size);
    return 0;
}

int cuMemcpyAsync(uintptr_t dst, uintptr_t src, size_t size, Stream *s) { ENTER; return enqueue(s, (Step){COPY, dst, src, size}); }
int cuMemsetD8Async(uintptr_t dst, unsigned char value, size_t n, Stream *s) { ENTER; return enqueue(s, (Step){SET, dst, 0, n, 1, value}); }
int cuMemsetD32Async(uintptr_t dst, unsigned value, size_t n, Stream *s) { ENTER; return enqueue(s, (Step){SET, dst, 0, 4 * n, 4, value}); }

int cuLaunchKernel(Function *f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned sharedMemory, Stream *s, void **params, void **extra) {
    ENTER;
    Step step;
    return makeLaunch(&step, &(KernelNode){f, {gx, gy, gz}, {bx, by, bz}, sharedMemory, params}) ?: enqueue(s, step);
}

static Step *append(Graph *g, Step step) {
    Step *added = malloc(sizeof step);
    *added = step;
    added->next = NULL;
    *(g->first ? &g->last->next : &g->first) = added;
    return g->last = added;
}

static int addNode(Step **node, Graph *g, Step **needs, size_t count, Step step) {
    if (count != (g->last != NULL) || (count && *needs != g->last)) return object("a node that does not follow the one before it");
    step.mappings = mappings;
    int error = checkMemory(&step);
    if (!error) *node = append(g, step);
    return error;
}

int cuGraphAddKernelNode_v2(Step **node, Graph *g, Step **needs, size_t count, const KernelNode *k) {
    ENTER;
    Step step;
    return makeLaunch(&step, k) ?: addNode(node, g, needs, count, step);
}

// These two read their descriptions as 64-bit words. Another test checks the layouts against cuda.h.
int cuGraphAddMemcpyNode(Step **node, Graph *g, Step **needs, size_t count, const uint64_t *words) {
    ENTER;
    return addNode(node, g, needs, count, (Step){COPY, words[17], words[6], words[22] * words[23] * words[24]});
}

int cuGraphAddMemsetNode(Step **node, Graph *g, Step **needs, size_t count, const uint64_t *words) {
    ENTER;
    size_t width = words[2] >> 32;
    return addNode(node, g, needs, count, (Step){SET, words[0], 0, width * words[3] * words[4], width, words[2]});
}

int cuGraphCreate(Graph **g, unsigned flags) { ENTER; *g = calloc(1, sizeof **g); live++, graphs++; return 0; }

int cuGraphDestroy(Graph *g) {
    ENTER_EVEN_IF_DEAD;
    for (Step *next; g->first; g->first = next) next = g->first->next, free(g->first);
    free(g);
    live--, graphs--;
    return fault;
}

int cuGraphExecDestroy(Graph *g) { return cuGraphDestroy(g); }

int cuGraphInstantiateWithFlags(Graph **executable, Graph *g, uint64_t flags) {
    int error = cuGraphCreate(executable, 0);
    for (Step *s = g->first; s && !error; s = s->next) append(*executable, *s);
    return error;
}

// A node that copies or fills belongs to the memory that its addresses had when it was made.
static int checkNode(const Step *s) {
    if (s->kind == LAUNCH) return 0;
    int same = mappedBy(s->dst, s->size, s->mappings) && (s->kind == SET || mappedBy(s->src, s->size, s->mappings));
    return same ? 0 : object("a graph whose memory has been unmapped since it was built");
}

int cuGraphLaunch(Graph *g, Stream *s) {
    ENTER;
    int error = 0;
    for (Step *step = g->first; step && !error; step = step->next) error = checkNode(step) ?: enqueue(s, *step);
    graphLaunches++;
    return error;
}
