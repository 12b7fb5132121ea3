// This file has modules, and interprets as much PTX as tarn's own kernels use. Threads run one after another.
#include <math.h>
#include <time.h>
#include "standin.h"

#define OPERATIONS(X) X(mov) X(cvta) X(cvt) X(ld) X(st) X(atom) X(add) X(sub) X(mul) X(mad) X(fma) X(div) X(rem) X(max) \
    X(ex2) X(and) X(or) X(not) X(shl) X(shr) X(setp) X(bra) X(ret) X(trap)
#define AS_CONSTANT(name) OP_##name,
#define AS_TEXT(name) #name,
enum { OPERATIONS(AS_CONSTANT) OP_COUNT };
static const char *operations[] = {OPERATIONS(AS_TEXT)};

// The special registers come first among a kernel's. Register 0 always holds 0.
static const char *special[] = {"", "%tid.x", "%tid.y", "%tid.z", "%ntid.x", "%ntid.y", "%ntid.z",
    "%ctaid.x", "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z", "%globaltimer"};
enum { THREAD = 1, BLOCK_SIZE = 4, BLOCK = 7, GRID_SIZE = 10, TIMER = 13, SPECIALS, REGISTERS = 256, MAX_LENGTH = 256 };
enum { LESS = 1, EQUAL = 2, GREATER = 4 };

// An operand is a register plus a constant. A label is a register that holds the index of an instruction.
typedef struct { int reg; uint64_t constant; } Operand;
typedef struct Instruction {
    int op, guard, negated, bytes, isFloat, isSigned, wide, fromParams, holdsIf;
    Operand operands[4];
} Instruction;

typedef struct { char names[REGISTERS][NAME]; int count, labels[REGISTERS]; } Symbols;

static int symbol(Symbols *s, const char *name) {
    for (int i = 0; i < s->count; i++)
        if (!strcmp(s->names[i], name)) return i;
    if (s->count == REGISTERS) abort();
    snprintf(s->names[s->count], NAME, "%s", name);
    return s->count++;
}

static Operand parseOperand(Function *f, Symbols *s, char *text) {
    Operand o = {0};
    char *plus = strchr(text, '+');
    if (plus) *plus = 0, o.constant = strtoll(plus + 1, NULL, 0);
    for (int i = 0; i < f->paramCount; i++)
        if (!strcmp(text, f->params[i].name)) return (Operand){0, o.constant + f->params[i].offset};
    if (*text == '%' || *text == '$') o.reg = symbol(s, text);
    else o.constant = strncmp(text, "0f", 2) ? strtoll(text, NULL, 0) : strtoll(text + 2, NULL, 16);
    return o;
}

static int parseInstruction(Function *f, Symbols *s, char *line) {
    const char *separators = " \t,;[]";
    char *rest, *word = strtok_r(line, separators, &rest);
    if (f->length == MAX_LENGTH - 1) return 0;
    Instruction *in = &f->code[f->length++];
    if (*word == '@') {
        in->negated = word[1] == '!';
        in->guard = symbol(s, word + 1 + in->negated);
        word = strtok_r(NULL, separators, &rest);
    }
    // The last suffix is the type. For cvt it is the source's, and for mul.wide that of the factors.
    const char *type = strrchr(word, '.');
    if (type) in->bytes = atoi(type + 2) / 8, in->isFloat = type[1] == 'f', in->isSigned = type[1] == 's';
    if (strstr(word, "cvt.u32")) in->bytes = 4;
    in->wide = strstr(word, ".wide") != NULL;
    in->fromParams = strstr(word, ".param") != NULL;
    const char *relations[] = {"", ".lt.", ".eq.", ".le.", ".gt.", ".ne.", ".ge."};
    for (int bits = LESS; bits <= (GREATER | EQUAL); bits++)
        if (strstr(word, relations[bits])) in->holdsIf = bits;
    word[strcspn(word, ".")] = 0;
    while (in->op < OP_COUNT && strcmp(word, operations[in->op])) in->op++;
    for (int i = 0; i < 4 && (word = strtok_r(NULL, separators, &rest)); i++) in->operands[i] = parseOperand(f, s, word);
    return in->op < OP_COUNT;
}

static int parseParam(Function *f, const char *line) {
    size_t alignment, size, end = f->paramCount ? f->params[f->paramCount - 1].offset + f->params[f->paramCount - 1].size : 0;
    if (f->paramCount == MAX_PARAMS) return 0;
    char *name = f->params[f->paramCount].name;
    if (sscanf(line, ".param .align %zu .b8 %63[^[][%zu]", &alignment, name, &size) != 3) {
        if (sscanf(line, ".param .%*c%zu %63[^, \t]", &size, name) != 2) return 0;
        alignment = size /= 8;
    }
    f->params[f->paramCount].offset = end = (end + alignment - 1) / alignment * alignment;
    f->params[f->paramCount++].size = size;
    return end + size <= MAX_PARAM_BYTES - 8;
}

// parse returns the number of the first line that it does not understand, or 0.
static int parse(Module *m, char *text) {
    static Symbols s;
    Function *f = NULL;
    int number = 0, ok = 1;
    for (char *line, name[NAME]; ok && (line = strsep(&text, "\n")); number++) {
        line += strspn(line, " \t");
        if (sscanf(line, ".visible .entry %63[^(]", name) == 1 && m->count < 32) {
            f = &m->functions[m->count++];
            *f = (Function){.sharedMemory = 48 << 10, .code = calloc(MAX_LENGTH, sizeof(Instruction)), .module = m};
            strcpy(f->name, name);
            for (s.count = 0; s.count < SPECIALS;) symbol(&s, special[s.count]);
        } else if (f && !strncmp(line, ".param", 6)) {
            ok = parseParam(f, line);
        } else if (f && sscanf(line, "%63[$A-Z_0-9]:", name) == 1) {
            s.labels[symbol(&s, name)] = f->length;
        } else if (f && *line == '}') {
            for (Instruction *in = f->code; in < f->code + f->length; in++)
                if (in->op == OP_bra) in->operands[0] = (Operand){0, s.labels[in->operands[0].reg]};
            f = NULL;
        } else if (*line && !strchr("./{)", *line)) {
            ok = f && parseInstruction(f, &s, line);
        }
    }
    return ok ? 0 : number;
}

static float asFloat(uint64_t bits) { float f; memcpy(&f, &bits, 4); return f; }
static uint64_t asBits(float f) { uint32_t bits; memcpy(&bits, &f, 4); return bits; }

static uint64_t computeFloat(int op, float a, float b, float c) {
    switch (op) {
    case OP_add: return asBits(a + b);
    case OP_sub: return asBits(a - b);
    case OP_mul: return asBits(a * b);
    case OP_fma: return asBits(a * b + c);
    case OP_div: return asBits(a / b);
    case OP_max: return asBits(a > b ? a : b);
    case OP_ex2: return asBits(exp2f(a));
    }
    return asBits(a);
}

static uint64_t computeInteger(const Instruction *in, uint64_t a, uint64_t b, uint64_t c) {
    if (in->bytes == 4) a = in->isSigned ? (int64_t)(int32_t)a : (int64_t)(uint32_t)a, b = in->isSigned ? (int64_t)(int32_t)b : (int64_t)(uint32_t)b;
    int less = in->isSigned ? (int64_t)a < (int64_t)b : a < b;
    switch (in->op) {
    case OP_add: return a + b;
    case OP_sub: return a - b;
    case OP_mul: return a * b;
    case OP_mad: return a * b + c;
    case OP_div: return b ? a / b : -1;
    case OP_rem: return b ? a % b : -1;
    case OP_max: return less ? b : a;
    case OP_and: return a & b;
    case OP_or: return a | b;
    case OP_not: return ~a;
    case OP_shl: return a << b;
    case OP_shr: return a >> b;
    case OP_setp: return (in->holdsIf & (less ? LESS : a == b ? EQUAL : GREATER)) != 0;
    }
    return a;
}

static int check(uint64_t at, int bytes) { return at % bytes ? MISALIGNED_ADDRESS : accessible(at, bytes) ? 0 : ILLEGAL_ADDRESS; }

static int runThread(const Launch *l, uint64_t *r) {
#define VALUE(i) (r[in->operands[i].reg] + in->operands[i].constant)
    const Function *f = l->function;
    for (int next = 0, error; next < f->length;) {
        const Instruction *in = &f->code[next++];
        if (in->guard && !r[in->guard] != in->negated) continue;
        if (in->operands[1].reg == TIMER) {
            struct timespec now;
            clock_gettime(CLOCK_MONOTONIC, &now);
            r[TIMER] = now.tv_sec * 1000000000ull + now.tv_nsec;
        }
        uint64_t result = 0, a = VALUE(1), b = VALUE(2), c = VALUE(3);
        switch (in->op) {
        case OP_ret: return 0;
        case OP_trap: return LAUNCH_FAILED;
        case OP_bra: next = VALUE(0); continue;
        case OP_st:
            if ((error = check(VALUE(0), in->bytes))) return error;
            memcpy((void *)VALUE(0), &a, in->bytes);
            continue;
        case OP_ld: case OP_atom:
            if (in->fromParams) a += (uintptr_t)l->params;
            else if ((error = check(a, in->bytes))) return error;
            result = in->bytes == 4 ? *(uint32_t *)a : *(uint64_t *)a;
            if (in->op == OP_atom) *(uint32_t *)a += b;
            break;
        default:
            result = in->isFloat ? computeFloat(in->op, asFloat(a), asFloat(b), asFloat(c)) : computeInteger(in, a, b, c);
        }
        r[in->operands[0].reg] = in->bytes == 4 && !in->wide ? (uint32_t)result : result;
    }
    return 0;
}

// step counts through three axes, and reports whether there is another position.
static int step(uint64_t *position, const unsigned *size) {
    for (int axis = 0; axis < 3; position[axis++] = 0)
        if (++position[axis] < size[axis]) return 1;
    return 0;
}

int run(const Launch *l) {
    uint64_t r[REGISTERS] = {0};
    if (!l->function->module->count) return object("running a kernel whose module was unloaded");
    for (int axis = 0; axis < 3; axis++) r[BLOCK_SIZE + axis] = l->block[axis], r[GRID_SIZE + axis] = l->grid[axis];
    int error;
    do error = runThread(l, r);
    while (!error && (step(r + THREAD, l->block) || step(r + BLOCK, l->grid)));
    return error;
}

// unload keeps the module itself, so that a later use of its kernels draws an objection.
static void unload(Module *m) {
    while (m->count) free(m->functions[--m->count].code);
}

int cuModuleLoadDataEx(Module **m, const char *image, unsigned count, const int *options, void **values) {
    ENTER;
    awaitEverything();
    if (!strncmp(image, "\177ELF", 4)) return NO_BINARY;
    const char *version = strstr(image, ".version ");
    if (version && atoi(version + strlen(".version ")) > 9) return UNSUPPORTED_PTX_VERSION;
    char *text = strdup(image);
    int line = parse(*m = calloc(1, sizeof **m), text);
    free(text);
    if (!line) return live++, 0;
    unload(*m);
    if (count == 2 && options[0] == 5 && options[1] == 6) snprintf(values[0], (size_t)values[1], "ptxas application ptx input, line %d; error", line);
    return INVALID_PTX;
}

int cuModuleUnload(Module *m) { ENTER_EVEN_IF_DEAD; awaitEverything(); unload(m); live--; return fault; }
int cuModuleGetFunctionCount(unsigned *count, Module *m) { ENTER; *count = m->count; return 0; }
int cuFuncGetName(const char **name, Function *f) { ENTER; *name = f->name; return 0; }
int cuFuncGetAttribute(int *value, int attribute, Function *f) { ENTER; *value = 1024; return attribute ? INVALID_VALUE : 0; }

int cuModuleEnumerateFunctions(Function **functions, unsigned count, Module *m) {
    ENTER;
    for (unsigned i = 0; i < count; i++) functions[i] = &m->functions[i];
    return 0;
}

int cuModuleGetFunction(Function **f, Module *m, const char *name) {
    ENTER;
    for (*f = m->functions; *f < m->functions + m->count; ++*f)
        if (!strcmp((*f)->name, name)) return 0;
    return NOT_FOUND;
}

int cuFuncGetParamInfo(Function *f, size_t index, size_t *offset, size_t *size) {
    ENTER;
    if (index >= f->paramCount) return INVALID_VALUE;
    *offset = f->params[index].offset;
    *size = f->params[index].size;
    return 0;
}

int cuFuncSetAttribute(Function *f, int attribute, int value) {
    ENTER;
    if (attribute != 8 || value > 227 << 10) return INVALID_VALUE;
    f->sharedMemory = value;
    return 0;
}
