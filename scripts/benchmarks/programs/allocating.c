// For each line of input, builds and frees that many trees of strings, or with "bare" only calls
// malloc and free. It answers with the seconds taken. usage: allocating trees|bare

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct node {
    struct node *left, *right;
    char *name;
};

static struct node *grow(int depth) {
    struct node *node = calloc(1, sizeof(*node));
    node->name = malloc(24 + depth * 8);
    snprintf(node->name, 24, "node %d", depth);
    if (depth) {
        node->left = grow(depth - 1);
        node->right = grow(depth - 1);
    }
    return node;
}

static void fell(struct node *node) {
    if (!node)
        return;
    fell(node->left);
    fell(node->right);
    free(node->name);
    free(node);
}

static void bare(void) {
    for (int index = 0; index < 100000; index++) {
        void *volatile block = malloc(16 + index % 64);
        free(block);
    }
}

int main(int count, char **words) {
    dprintf(1, "%d\n", getpid());
    for (int rounds; scanf("%d", &rounds) == 1;) {
        struct timespec from, to;
        clock_gettime(CLOCK_MONOTONIC, &from);
        while (rounds--)
            strcmp(words[1], "bare") ? fell(grow(12)) : bare();
        clock_gettime(CLOCK_MONOTONIC, &to);
        dprintf(1, "seconds %f\n", to.tv_sec - from.tv_sec + (to.tv_nsec - from.tv_nsec) / 1e9);
    }
    return 0;
}
