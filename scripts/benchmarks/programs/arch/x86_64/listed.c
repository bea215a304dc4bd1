// Runs generated code for a moment, and lists it with a copy of the perf map or jitdump in argv[1].
// It prints the copy's path.
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

int main(int count, char **arguments) {
    // dec %rdi; jnz back; ret
    static const unsigned char spin[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
    char path[64];
    int is_dump = strstr(arguments[1], ".dump") != NULL;
    sprintf(path, is_dump ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    int copy = open(path, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (sendfile(copy, open(arguments[1], O_RDONLY), NULL, INT_MAX) <= 0)
        return 1;
    puts(path);
    if (is_dump)
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, copy, 0);

    void *code = mmap((void *)0x10000000, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    ((void (*)(long))memcpy(code, spin, sizeof spin))(1000000000);
    return 0;
}
