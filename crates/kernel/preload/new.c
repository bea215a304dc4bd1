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

bool covers_new(void) {
    void *function = UNSAMPLED(dlsym(RTLD_DEFAULT, "_Znwm"));
    // The program must not find our failure there.
    UNSAMPLED(dlerror());
    return !is_in_allocator(function);
}

#else

bool covers_new(void) { return true; }

// Every form takes up to three words, and the callee ignores those that it lacks.
typedef void *Operator(uintptr_t, uintptr_t, uintptr_t);

struct form {
    Operator *next, *without_throwing;
    // Whether it bypasses malloc and free. It is set before `next` is.
    bool is_direct;
};

// A child process may load the C++ library privately, for a plug-in.
static Operator *find(const char *name, const void *caller) {
    void *found;
    Dl_info file;
    if (!find_next(&found, name) && dladdr(caller, &file))
        found = dlsym(dlopen(file.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name);
    return found;
}

// Some allocators' operators call their own malloc by way of ours, which a trial shows.
NOT_INLINED void prepare(struct form *form, const char *name, const char *without_throwing,
                         const void *caller) {
    Operator *next = find(name, caller);
    form->is_direct = is_in_allocator(next);
    if (form->is_direct && without_throwing) {
        form->without_throwing = find(without_throwing, caller);
        form->is_direct = UNSAMPLED(({
            next(1, sizeof(max_align_t), 0);
            bytes_left == INSIDE;
        }));
    }
    __atomic_store_n(&form->next, next, __ATOMIC_RELEASE);
}

// An exception must not pass through UNSAMPLED, so the form that throws none goes first.
NOT_INLINED void *sampled_new(const struct form *form, size_t size, uintptr_t b, uintptr_t c) {
    void *block = sample_now(size) ? UNSAMPLED(form->without_throwing(size, b, c)) : NULL;
    return block ? noted(block, size) : form->next(size, b, c);
}

#define READY(name, without_throwing)                                                              \
    static struct form form;                                                                       \
    if (!__atomic_load_n(&form.next, __ATOMIC_ACQUIRE))                                            \
    prepare(&form, #name, without_throwing, __builtin_return_address(0))

#define NEW(name, without_throwing)                                                                \
    EXPORTED void *name(size_t size, uintptr_t b, uintptr_t c) {                                   \
        READY(name, #without_throwing);                                                            \
        if (!form.is_direct || passes_unsampled(size))                                             \
            return form.next(size, b, c);                                                          \
        return sampled_new(&form, size, b, c);                                                     \
    }

#define DELETE(name)                                                                               \
    EXPORTED void name(void *block, uintptr_t b, uintptr_t c) {                                    \
        READY(name, NULL);                                                                         \
        if (form.is_direct && may_be_sampled(block))                                               \
            note_free(block);                                                                      \
        form.next((uintptr_t)block, b, c);                                                         \
    }

#define BOTH_NEWS(name)                                                                            \
    NEW(name, name##RKSt9nothrow_t) NEW(name##RKSt9nothrow_t, name##RKSt9nothrow_t)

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
