// SPDX-License-Identifier: MIT OR Apache-2.0
// Stays preloaded in a program that is started with another LD_PRELOAD, as by
// `env LD_PRELOAD=libjemalloc.so server`. One that is started with none is left alone.

#include "common.h"

#include <spawn.h>
#include <string.h>
#include <unistd.h>

#define VARIABLE "LD_PRELOAD="
// The copies lie on the stack, since a child of vfork may not allocate.
#define MOST_VARIABLES 2048
#define LONGEST_LIST 4096

struct lack {
    // The number of variables, and which of them is an LD_PRELOAD without us.
    size_t count, index;
    // The bytes that it needs with us, or 0 if there is nothing to mend.
    size_t size;
};

static struct lack find_lack(char *const *variables) {
    struct lack lack = {};
    for (; own_path && variables && variables[lack.count]; lack.count++) {
        const char *variable = variables[lack.count];
        if (!strncmp(variable, VARIABLE, strlen(VARIABLE)) && variable[strlen(VARIABLE)] &&
            !strstr(variable, own_path))
            lack = (struct lack){lack.count, lack.count, strlen(variable) + strlen(own_path) + 2};
    }
    bool fits = lack.count <= MOST_VARIABLES && lack.size <= LONGEST_LIST;
    return lack.size && fits && !access(own_path, R_OK) ? lack : (struct lack){};
}

static char *const *mended(char *const *variables, struct lack lack, char **copy, char *list) {
    if (!lack.size)
        return variables;
    memcpy(copy, variables, (lack.count + 1) * sizeof(*copy));
    char *end = stpcpy(stpcpy(stpcpy(list, VARIABLE), own_path), ":");
    stpcpy(end, variables[lack.index] + strlen(VARIABLE));
    copy[lack.index] = list;
    return copy;
}

#define MEND(variables)                                                                            \
    struct lack lack = find_lack(variables);                                                       \
    char *copy[lack.count + 1], list[lack.size + 1];                                               \
    variables = mended(variables, lack, copy, list)

EXPORTED int execve(const char *path, char *const *words, char *const *variables) {
    MEND(variables);
    return NEXT(execve)(path, words, variables);
}

EXPORTED int execvpe(const char *name, char *const *words, char *const *variables) {
    MEND(variables);
    return NEXT(execvpe)(name, words, variables);
}

EXPORTED int execv(const char *path, char *const *words) { return execve(path, words, environ); }

EXPORTED int execvp(const char *name, char *const *words) { return execvpe(name, words, environ); }

#define SPAWN(function)                                                                            \
    EXPORTED int function(                                                                         \
        pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,                 \
        const posix_spawnattr_t *attributes, char *const *words, char *const *variables) {         \
        MEND(variables);                                                                           \
        return NEXT(function)(child, path, actions, attributes, words, variables);                 \
    }

SPAWN(posix_spawn)
SPAWN(posix_spawnp)
