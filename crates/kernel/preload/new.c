// SPDX-License-Identifier: MIT OR Apache-2.0
// Stands in front of the C++ operators of an allocator that has its own. libstdc++'s call malloc
// and free, and are sampled there.
//
// Exporting these would override a plug-in's private operators. So they are built into a second
// library, which is preloaded only with such an allocator.

#include "common.h"

#include <stdlib.h>
#include <string.h>

#ifndef RW_WITH_NEW

bool covers_new(void) { return !is_in_allocator(UNSAMPLED(real_dlsym()(RTLD_DEFAULT, "_Znwm"))); }

#else

bool covers_new(void) { return true; }

// Every form takes up to three words, and the callee ignores those that it lacks.
typedef void *Operator(uintptr_t, uintptr_t, uintptr_t);

struct form {
    Operator *next;
    // Whether it bypasses malloc and free. It is set before `next` is.
    bool is_direct;
};

// A child process may load the C++ library privately, for a plug-in.
static Operator *find(struct next *next, const void *caller) {
    Dl_info file;
    if (next->function || find_next(&next->function, next->name) || !dladdr(caller, &file))
        return next->function;
    return real_dlsym()(dlopen(file.dli_fname, RTLD_LAZY | RTLD_NOLOAD), next->name);
}

// Some allocators' operators call their own malloc by way of ours, which a trial shows.
NOT_INLINED void prepare(struct form *form, struct next *entry, bool is_new, const void *caller) {
    Operator *next = find(entry, caller);
    form->is_direct = is_in_allocator(next);
    if (form->is_direct && is_new) {
        form->is_direct = UNSAMPLED(({
            next(1, sizeof(max_align_t), 0);
            bytes_left == INSIDE;
        }));
    }
    __atomic_store_n(&form->next, next, __ATOMIC_RELEASE);
}

// It may throw, so it must not run in UNSAMPLED.
NOT_INLINED void *sampled_new(const struct form *form, size_t size, uintptr_t b, uintptr_t c) {
    return sample_now(size) ? noted(form->next(size, b, c), size) : form->next(size, b, c);
}

#define READY(name, is_new)                                                                        \
    NEXT_ENTRY(entry, name, NULL);                                                                 \
    static struct form form;                                                                       \
    if (!__atomic_load_n(&form.next, __ATOMIC_ACQUIRE))                                            \
    prepare(&form, &entry, is_new, __builtin_return_address(0))

#define NEW(name)                                                                                  \
    EXPORTED void *name(size_t size, uintptr_t b, uintptr_t c) {                                   \
        READY(name, true);                                                                         \
        if (!form.is_direct || passes_unsampled(size))                                             \
            return form.next(size, b, c);                                                          \
        return sampled_new(&form, size, b, c);                                                     \
    }

#define DELETE(name)                                                                               \
    EXPORTED void name(void *block, uintptr_t b, uintptr_t c) {                                    \
        READY(name, false);                                                                        \
        if (form.is_direct && may_be_sampled(block))                                               \
            note_free(block);                                                                      \
        form.next((uintptr_t)block, b, c);                                                         \
    }

#define BOTH_NEWS(name) NEW(name) NEW(name##RKSt9nothrow_t)

#define ALL_DELETES(name)                                                                          \
    DELETE(name)                                                                                   \
    DELETE(name##m)                                                                                \
    DELETE(name##RKSt9nothrow_t)                                                                   \
    DELETE(name##St11align_val_t)                                                                  \
    DELETE(name##mSt11align_val_t)                                                                 \
    DELETE(name##St11align_val_tRKSt9nothrow_t)

BOTH_NEWS(_Znwm)
BOTH_NEWS(_Znam)
BOTH_NEWS(_ZnwmSt11align_val_t)
BOTH_NEWS(_ZnamSt11align_val_t)
ALL_DELETES(_ZdlPv)
ALL_DELETES(_ZdaPv)

// mimalloc has its own of these too.
EXPORTED char *strndup(const char *text, size_t most) {
    size_t length = strnlen(text, most);
    char *copy = malloc(length + 1);
    if (copy)
        ((char *)memcpy(copy, text, length))[length] = 0;
    return copy;
}

EXPORTED char *strdup(const char *text) { return strndup(text, SIZE_MAX / 2); }

#endif
