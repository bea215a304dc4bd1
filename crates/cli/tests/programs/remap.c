// Moves its own text and then spins in it: remap TO EXTENT [WHEN].
//   TO      "thp", "memfd" or "hugetlbfs"; "jit" also writes new code over moved_inner, and
//           "elsewhere" runs an exact copy of that function at another address
//   EXTENT  "whole", or "part" for one huge page from the middle of the segment
//   WHEN    "before" or "after" it waits for its cue; "forks" to spin in short children
// It is too large for rootward to keep a copy of. In remap-low, the text opens with the ELF header.
// clang-format off
// build remap: gcc -O2 -g -fno-toplevel-reorder -Wl,-z,max-page-size=0x200000,--build-id=0xcccccccccccccccc $SOURCE -o $OUTPUT
// build remap-low: gcc -O2 -fno-toplevel-reorder -no-pie -Wl,-z,max-page-size=0x200000,-z,noseparate-code,-z,norelro,--build-id=0xcccccccccccccccc $SOURCE -o $OUTPUT
// clang-format on

#define _GNU_SOURCE
#include <err.h>
#include <link.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "cue.h"
#include "generated.h"
#include "spin.h"

#define HUGE_PAGE (2ul << 20)
#define ROUND_UP(size) (((size) + HUGE_PAGE - 1) & -HUGE_PAGE)
#define COLLAPSE 25

typedef void Loop(long rounds);
extern char part_start[], part_end[];
static char *start, *end;

static int find_text(struct dl_phdr_info *program, size_t size, void *unused) {
    for (const ElfW(Phdr) *header = program->dlpi_phdr; !start; header++) {
        if (header->p_type == PT_LOAD && header->p_flags & PF_X) {
            start = (char *)(program->dlpi_addr + header->p_vaddr);
            end = start + header->p_filesz;
        }
    }
    return 1;
}

static void demand_huge_pages(size_t size) {
    FILE *maps = fopen("/proc/self/smaps", "r");
    size_t first = 0, number, unused, kilobytes = 0;
    for (char line[4200]; fgets(line, sizeof(line), maps);) {
        if (sscanf(line, "%zx-%zx", &number, &unused) == 2)
            first = number;
        if (first == (size_t)start)
            sscanf(line, "AnonHugePages: %zu", &kilobytes);
    }
    if (kilobytes * 1024 != size)
        errx(1, "only %zu kB are on transparent huge pages", kilobytes);
}

__asm__(".text; .balign 0x200000; part_start:");

FRAME void moved_inner(long rounds) {
    while (rounds--)
        STAY();
}

FRAME void moved_outer(Loop *loop, double seconds) {
    double stop = seconds_of(CLOCK_THREAD_CPUTIME_ID) + seconds;
    while (seconds_of(CLOCK_THREAD_CPUTIME_ID) < stop)
        loop(1000000);
}

__asm__(".text; .balign 0x200000; part_end:");

static void move_to_anonymous(size_t size, bool rewritten) {
    char *area = mmap(NULL, size + HUGE_PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *copy = (char *)ROUND_UP((size_t)area);
    madvise(copy, size, MADV_HUGEPAGE);
    memcpy(copy, start, end - start);
    madvise(copy, size, COLLAPSE);
    if (rewritten)
        memcpy(copy + ((char *)moved_inner - start), COUNT_DOWN, strlen(COUNT_DOWN));
    mprotect(copy, size, PROT_READ | PROT_EXEC);
    if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != start)
        err(1, "mremap");
    demand_huge_pages(size);
}

static void move_to_file(size_t size, int flags) {
    int file = memfd_create("text", flags);
    char *copy =
        ftruncate(file, size) ? MAP_FAILED : mmap(0, size, PROT_WRITE, MAP_SHARED, file, 0);
    if (copy == MAP_FAILED)
        err(1, "cannot make the file");
    memcpy(copy, start, end - start);
    munmap(copy, size);
    if (mmap(start, size, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED, file, 0) != start)
        err(1, "mmap");
    close(file);
}

static Loop *move(const char *to) {
    if (!strcmp(to, "elsewhere")) {
        void *copy = mmap(NULL, 4096, PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        return memcpy(copy, part_start, 4096) + ((char *)moved_inner - part_start);
    }
    if (!strcmp(to, "thp") || !strcmp(to, "jit"))
        move_to_anonymous(ROUND_UP(end - start), !strcmp(to, "jit"));
    else
        move_to_file(ROUND_UP(end - start), strcmp(to, "memfd") ? MFD_HUGETLB : 0);
    return moved_inner;
}

int main(int count, char **words) {
    const char *when = count > 3 ? words[3] : "";
    if (strcmp(words[2], "part"))
        dl_iterate_phdr(find_text, NULL);
    else
        start = part_start, end = part_end;
    await_cue(strcmp(when, "after") ? NULL : "cued");
    Loop *loop = move(words[1]);
    await_cue(strcmp(when, "before") ? NULL : "cued");
    // The copy is compared while the process lives, which takes long under emulation.
    moved_outer(loop, getenv("ROOTWARD_IN_GUEST") ? 1.5 : 0.25);
    for (int child = 0; child < 100 && !strcmp(when, "forks"); child++) {
        if (!fork()) {
            moved_outer(loop, 0.002);
            _exit(0);
        }
        wait(NULL);
    }
    return 0;
}
