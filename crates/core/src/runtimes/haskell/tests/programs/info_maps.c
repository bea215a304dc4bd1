// Maps for four of Chain.hs's functions, laid out as -finfo-table-map does in three versions of
// GHC. The GHC of Debian 12 lacks that option.
#include <stddef.h>
#include <stdint.h>

extern char Chain_one_info[], Chain_two_info[], Chain_three_info[], Chain_four_info[];

static const struct strings {
    char none[1], table[12], file[5], old[4], middle[7], new[4];
    char first[6], second[10], third[6], six[6], eight[12], ten[5];
} strings = {"",      "sat_s1_info", "A.hs",  "Old",   "Middle",      "New",
             "first", "second.go",   "third", "6:1-9", "(8,1)-(9,4)", "10:2"};
#define AT(name) offsetof(struct strings, name)

static struct {
    const void *next, *strings;
    uint64_t count;
    const void *table;
    uint32_t fields[8];
} ghc_9_6 = {
    NULL, &strings, 1, Chain_one_info, {AT(table), 0, 0, AT(first), AT(old), AT(file), AT(six)}};

struct header {
    const void *next;
    uint64_t is_compressed, count;
    const void *tables, *entries;
    uint64_t entries_size;
    const void *strings;
    uint64_t strings_size;
    uint32_t unit, module;
};

static const void *tables[] = {Chain_two_info, Chain_three_info, Chain_four_info};
static const uint32_t long_entry[8] = {AT(table),  0,        0,        AT(second),
                                       AT(middle), AT(file), AT(eight)};
static const uint32_t short_entries[2][6] = {{AT(table), 0, 0, AT(third), AT(file), AT(ten)},
                                             {AT(table)}};
static struct header ghc_9_8 = {
    NULL, 0, 1, tables, long_entry, sizeof(long_entry), &strings, sizeof(strings)};
static struct header ghc_9_10 = {
    NULL, 0,      2, tables + 1, short_entries, sizeof(short_entries), &strings, sizeof(strings),
    0,    AT(new)};

__attribute__((noipa)) static void register_map(void *map) { __asm__ volatile("" : : "r"(map)); }

__attribute__((constructor)) static void register_9_6(void) { register_map(&ghc_9_6); }
__attribute__((constructor)) static void register_9_8(void) { register_map(&ghc_9_8); }
__attribute__((constructor)) static void register_9_10(void) { register_map(&ghc_9_10); }
