// This file has streams and events, and runs their work.
#include <time.h>
#include <unistd.h>
#include "standin.h"

// The real driver blocks a caller whose stream has about so many unfinished calls.
enum { QUEUE_PLACES = 1024 };

// A destroyed stream stays allocated, since events may name it.
struct Stream { Step *first, *last; long queued, finished; int priority, held, destroyed; Stream *next; };

static Stream *streams;
static unsigned seed = 1;

// standinHold keeps a stream from advancing, as a long kernel would.
void standinHold(Stream *s, int held) { LOCK; s->held = held; }

// standinNewestStream lets a test hold a stream that the backend does not show, and standinUnfinished watch it.
Stream *standinNewestStream(void) { LOCK; return streams; }
long standinUnfinished(Stream *s) { LOCK; return s->queued - s->finished; }

static int passed(Event e) { return !e.stream || e.stream->finished >= e.steps; }

static int stamp(Event *e) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    e->at = now.tv_sec * 1000000000LL + now.tv_nsec;
    return 0;
}

static int perform(Step *s) {
    if (s->kind == STAMP) return stamp(s->stamped);
    if (s->kind == WAIT) return 0;
    if (s->kind == LAUNCH) return run(&s->launch);
    if (!accessible(s->dst, s->size) || (s->kind == COPY && !accessible(s->src, s->size))) return ILLEGAL_ADDRESS;
    if (s->kind == COPY) memcpy((void *)s->dst, (void *)s->src, s->size);
    else if (s->width == 1) memset((void *)s->dst, s->value, s->size);
    else for (size_t i = 0; i < s->size; i += 4) memcpy((char *)s->dst + i, &s->value, 4);
    return 0;
}

static void pop(Stream *s) {
    Step *step = s->first;
    s->first = step->next;
    s->finished++;
    free(step);
}

static int ready(Stream *s) { return s->first && !s->held && passed(s->first->after); }

// advance runs a few steps of one stream that is ready, and reports whether there was one.
static int advance(void) {
    Stream *chosen = NULL;
    int candidates = 0;
    for (Stream *s = streams; s; s = s->next)
        if (ready(s) && rand_r(&seed) % ++candidates == 0) chosen = s;
    for (int n = 1 + rand_r(&seed) % 32; chosen && n && !fault && ready(chosen); n--) {
        fault = perform(chosen->first);
        pop(chosen);
    }
    return chosen != NULL;
}

static void advanceOrRest(void) {
    if (advance()) return;
    pthread_mutex_unlock(&lock);
    usleep(100);
    pthread_mutex_lock(&lock);
}

static int await(Event e) {
    while (!fault && !passed(e)) advanceOrRest();
    return fault;
}

// awaitEverything does not wait for a held stream, so that a test sees a stall instead of hanging.
void awaitEverything(void) {
    for (Stream *s = streams; s; s = s->next) stalls += s->first != NULL;
    while (!fault && advance()) {}
}

static int overlap(uintptr_t a, size_t aSize, uintptr_t b, size_t bSize) { return a < b + bSize && b < a + aSize; }

int queuedWorkUses(uintptr_t at, size_t size) {
    for (Stream *stream = streams; stream; stream = stream->next)
        for (Step *s = stream->first; s; s = s->next) {
            if (overlap(s->dst, s->size, at, size) || (s->kind == COPY && overlap(s->src, s->size, at, size))) return 1;
            Function *f = s->launch.function;
            for (int i = 0; f && i < f->paramCount; i++) {
                uintptr_t word;
                memcpy(&word, s->launch.params + f->params[i].offset, sizeof word);
                if (f->params[i].size >= sizeof word && word - at < size) return 1;
            }
        }
    return 0;
}

int push(Stream *s, Step step) {
    if (!s || s->destroyed) return object("work for the default stream, or for one that was destroyed");
    if (await((Event){s, s->queued - QUEUE_PLACES})) return fault;
    Step *added = malloc(sizeof step);
    *added = step;
    added->next = NULL;
    *(s->first ? &s->last->next : &s->first) = added;
    s->last = added;
    s->queued++;
    return 0;
}

int cuStreamCreateWithPriority(Stream **s, unsigned flags, int priority) {
    ENTER;
    if (flags != 1) return object("a stream that waits for the default stream");
    *s = malloc(sizeof **s);
    **s = (Stream){.priority = priority, .next = streams};
    streams = *s;
    live++;
    return 0;
}

int cuStreamGetPriority(Stream *s, int *priority) { ENTER; *priority = s->priority; return 0; }

int cuStreamDestroy_v2(Stream *s) {
    ENTER_EVEN_IF_DEAD;
    if (s->destroyed++) return object("destroying a stream twice");
    if (s->first && !fault) object("destroying a stream that has unfinished work");
    while (s->first) pop(s);
    Stream **link = &streams;
    while (*link != s) link = &(*link)->next;
    *link = s->next;
    live--;
    return fault;
}

int cuStreamSynchronize(Stream *s) { ENTER; return await((Event){s, s->queued}); }
int cuStreamWaitEvent(Stream *s, Event *e, unsigned flags) {
    ENTER;
    return e && e->stream ? push(s, (Step){WAIT, .after = *e}) : object("waiting for an event that was never recorded");
}

int cuEventCreate(Event **e, unsigned flags) { ENTER; *e = calloc(1, sizeof **e); (*e)->timed = !(flags & 2); live++; return 0; }
int cuEventDestroy_v2(Event *e) { ENTER_EVEN_IF_DEAD; free(e); live--; return fault; }
int cuEventSynchronize(Event *e) { ENTER; return await(*e); }

int cuEventRecord(Event *e, Stream *s) {
    ENTER;
    if (e->timed && !passed(*e)) return object("recording a timed event whose last time has not come");
    int error = e->timed ? push(s, (Step){STAMP, .stamped = e}) : 0;
    *e = (Event){s, s->queued, e->timed};
    return error;
}

int cuEventElapsedTime(float *milliseconds, Event *from, Event *to) {
    ENTER;
    if (!from->timed || !to->timed || !from->stream || !to->stream) return INVALID_HANDLE;
    if (!passed(*from) || !passed(*to)) return NOT_READY;
    *milliseconds = (to->at - from->at) / 1e6;
    return 0;
}

int cuEventQuery(Event *e) {
    LOCK;
    if (!passed(*e)) advance();
    return fault ? fault : passed(*e) ? 0 : NOT_READY;
}
