// V8 asks for each page of its heap at a random address, which is below 4 GiB for one page in
// 16,384. With this preloaded, it is for all of them.
// build low_pages.so: gcc -O2 -shared -fPIC $SOURCE -o $OUTPUT

#define _GNU_SOURCE
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void *mmap64(void *hint, size_t size, int protection, int flags, int file, off64_t offset) {
    uintptr_t address = flags & MAP_FIXED ? (uintptr_t)hint : (uint32_t)(uintptr_t)hint;
    return (void *)syscall(SYS_mmap, address, size, protection, flags, file, offset);
}
