// SPDX-License-Identifier: MIT OR Apache-2.0
// Stands in front of malloc's family and mmap.

#include "common.h"

#include <errno.h>
#include <link.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>

#define EARLY_BYTES 16384
#define EARLY_HEADER 16

// glibc has the first, and musl the second.
extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *)
    __attribute__((weak));
extern int pthread_atfork(void (*)(void), void (*)(void), void (*)(void)) __attribute__((weak));

static void *first_malloc(size_t size);
static void first_free(void *block);
NEXT_ENTRY(after_malloc, malloc, first_malloc);
NEXT_ENTRY(after_free, free, first_free);
#define next_malloc ((__typeof__(malloc) *)after_malloc.function)
#define next_free ((__typeof__(free) *)after_free.function)
static uintptr_t allocator_start, allocator_end;

// dlsym may allocate before it has found the allocator. Such blocks come from here, and stay.
static __thread bool is_finding;
static char early[EARLY_BYTES] __attribute__((aligned(EARLY_HEADER)));
static size_t early_used;

static bool is_early(const void *block) {
    return (uintptr_t)block - (uintptr_t)early < EARLY_BYTES;
}

static void *early_block(size_t size) {
    size_t taken = EARLY_HEADER + (size + EARLY_HEADER - 1) / EARLY_HEADER * EARLY_HEADER;
    size_t start = __atomic_fetch_add(&early_used, taken, __ATOMIC_RELAXED);
    if (size > EARLY_BYTES || start + taken > EARLY_BYTES)
        return NULL;
    *(size_t *)&early[start] = size;
    // This sends its free down the slow path.
    remember(&early[start + EARLY_HEADER]);
    return &early[start + EARLY_HEADER];
}

#define FINDING(call)                                                                              \
    ({                                                                                             \
        bool was_finding = is_finding;                                                             \
        is_finding = true;                                                                         \
        void *found = UNSAMPLED(call);                                                             \
        is_finding = was_finding;                                                                  \
        found;                                                                                     \
    })

Dlsym *real_dlsym(void) {
    static Dlsym *known;
    return known ?: (known = FINDING(find_dlsym()));
}

void *find_next(void **known, const char *name) {
    return *known = FINDING(real_dlsym()(RTLD_NEXT, name));
}

static void *first_malloc(size_t size) {
    if (is_finding)
        return early_block(size);
    find_next(&after_malloc.function, "malloc");
    return next_malloc(size);
}

static void first_free(void *block) {
    if (is_finding)
        return;
    find_next(&after_free.function, "free");
    next_free(block);
}

NOT_INLINED void *sampled_malloc(size_t size) {
    if (!sample_now(size))
        return next_malloc(size);
    return noted(UNSAMPLED(next_malloc(size)), size);
}

EXPORTED void *malloc(size_t size) {
    return likely(passes_unsampled(size)) ? next_malloc(size) : sampled_malloc(size);
}

NOT_INLINED void sampled_free(void *block) {
    if (is_early(block))
        return;
    note_free(block);
    next_free(block);
}

EXPORTED void free(void *block) {
    if (likely(!may_be_sampled(block)))
        next_free(block);
    else
        sampled_free(block);
}

EXPORTED void free_sized(void *block, size_t size) { free(block); }

EXPORTED void free_aligned_sized(void *block, size_t alignment, size_t size) { free(block); }

INLINE void *counted(void *block, size_t size) {
    return passes_unsampled(size) || !sample_now(size) ? block : noted(block, size);
}

EXPORTED void *calloc(size_t count, size_t size) {
    if (is_finding)
        return early_block(count * size);
    return counted(UNSAMPLED(NEXT(calloc)(count, size)), count * size);
}

NOT_INLINED void *move_early(const char *old, size_t size) {
    char *block = malloc(size);
    size_t had = old ? *(const size_t *)(old - EARLY_HEADER) : 0;
    for (size_t index = 0; block && index < size && index < had; index++)
        block[index] = old[index];
    return block;
}

EXPORTED void *realloc(void *old, size_t size) {
    if (is_early(old) || (!old && is_finding))
        return move_early(old, size);
    bool was_sampled = may_be_sampled(old) && forget(old);
    if (was_sampled)
        note(HEAP_MOVING, old, 0);
    void *block = UNSAMPLED(NEXT(realloc)(old, size));
    if (was_sampled && !block && size) {
        remember(old);
        note(HEAP_KEPT, old, 0);
    }
    return counted(block, size);
}

EXPORTED void *reallocarray(void *old, size_t count, size_t each) {
    size_t size;
    if (!__builtin_mul_overflow(count, each, &size))
        return realloc(old, size);
    errno = ENOMEM;
    return NULL;
}

EXPORTED int posix_memalign(void **block, size_t alignment, size_t size) {
    int error = UNSAMPLED(NEXT(posix_memalign)(block, alignment, size));
    if (!error)
        counted(*block, size);
    return error;
}

EXPORTED void *aligned_alloc(size_t alignment, size_t size) {
    return counted(UNSAMPLED(NEXT(aligned_alloc)(alignment, size)), size);
}

EXPORTED void *memalign(size_t alignment, size_t size) {
    return counted(UNSAMPLED(NEXT(memalign)(alignment, size)), size);
}

EXPORTED void *valloc(size_t size) { return counted(UNSAMPLED(NEXT(valloc)(size)), size); }

EXPORTED void *pvalloc(size_t size) { return counted(UNSAMPLED(NEXT(pvalloc)(size)), size); }

static int note_if_allocator(struct dl_phdr_info *file, size_t size, void *function) {
    for (int index = 0; index < file->dlpi_phnum; index++) {
        uintptr_t start = file->dlpi_addr + file->dlpi_phdr[index].p_vaddr;
        uintptr_t end = start + file->dlpi_phdr[index].p_memsz;
        if (file->dlpi_phdr[index].p_type == PT_LOAD && (uintptr_t)function - start < end - start) {
            allocator_start = start;
            __atomic_store_n(&allocator_end, end, __ATOMIC_RELEASE);
        }
    }
    return 0;
}

bool is_in_allocator(const void *address) {
    if (!__atomic_load_n(&allocator_end, __ATOMIC_ACQUIRE) && !is_finding)
        dl_iterate_phdr(note_if_allocator, NEXT(malloc));
    return (uintptr_t)address - allocator_start < allocator_end - allocator_start;
}

// The allocator's own mappings are left out, as its blocks are counted. Every other is reported.
INLINE bool is_programs_own(const void *caller) { return !is_inside() && !is_in_allocator(caller); }

EXPORTED void *mmap(void *wish, size_t size, int protection, int flags, int file, off_t offset) {
    void *start = NEXT(mmap)(wish, size, protection, flags, file, offset);
    // Memory that cannot be touched is only a reservation of addresses.
    bool counts = flags & MAP_ANONYMOUS && protection != PROT_NONE;
    if (start != MAP_FAILED && (counts || flags & MAP_FIXED) &&
        is_programs_own(__builtin_return_address(0)))
        note(counts ? HEAP_MAPPED : HEAP_UNMAPPED, start, size);
    return start;
}

EXPORTED __typeof__(mmap) mmap64 __attribute__((alias("mmap")));

EXPORTED int munmap(void *start, size_t size) {
    if (is_programs_own(__builtin_return_address(0)))
        note(HEAP_UNMAPPED, start, size);
    return NEXT(munmap)(start, size);
}

EXPORTED void *mremap(void *old, size_t old_size, size_t size, int flags, ...) {
    __builtin_va_list more;
    __builtin_va_start(more, flags);
    void *start = NEXT(mremap)(old, old_size, size, flags, __builtin_va_arg(more, void *));
    __builtin_va_end(more);
    if (start != MAP_FAILED && is_programs_own(__builtin_return_address(0))) {
        note(HEAP_UNMAPPED, old, old_size);
        note(HEAP_REMAPPED, start, size);
    }
    return start;
}

// A program that defines malloc itself comes before us. Addresses cannot tell that, since one that
// only takes malloc's address has a PLT stub under its name.
static bool is_malloc_ours(void) {
    void *(*first)(size_t) = real_dlsym()(RTLD_DEFAULT, "malloc");
    return UNSAMPLED(({
        void (*release)(void *) = real_dlsym()(RTLD_DEFAULT, "free");
        release(first(1));
        bytes_left != INSIDE;
    }));
}

static void begin_child(void) {
    restart_sampling();
    note_if_bypassed();
}

__attribute__((constructor)) static void start(void) {
    if (__register_atfork)
        __register_atfork(NULL, NULL, begin_child, NULL);
    else if (pthread_atfork)
        pthread_atfork(NULL, NULL, begin_child);
    // Before the program has threads, one of which might hold the loader's lock across a fork.
    is_in_allocator(NULL);
    first_free(NULL);
    for (struct next *each = __start_nexts; each < __stop_nexts; each++)
        find_next(&each->function, each->name);
    open_own_handle();
    bool sees_all = is_malloc_ours() && covers_new();
    // The program must not find our failures there. glibc frees the text at the second call.
    UNSAMPLED((dlerror(), dlerror()));
    note(HEAP_WATCHED, NULL, sees_all);
}
