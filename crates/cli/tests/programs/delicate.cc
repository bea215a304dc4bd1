// Does what a library in front of malloc could upset. It is its own plug-in too.
// build delicate: g++ -O2 -pthread $SOURCE -o $OUTPUT -ljemalloc
// build delicate.so: g++ -O2 -pthread -shared -fPIC -DPLUGIN $SOURCE -o $OUTPUT
#include <cassert>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <new>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

#ifdef PLUGIN

// The loader's lock is held meanwhile.
__attribute__((constructor)) static void start() {
    std::thread([] {
        void *volatile block = valloc(100);
        free(block);
    }).join();
}

#else

#define KEPT extern "C" __attribute__((noipa))

static void *volatile sink;
static int handled;

KEPT void freed_1_300_0_0(void (*release)(void *)) { release(sink = malloc(300)); }

KEPT void leaked_1_400_1_400(void *(*allocate)(size_t)) { sink = allocate(400); }

KEPT void mapped_1_8192_1_8192() {
    sink = mmap(nullptr, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(munmap((char *)sink + 1, 8192));
}

int main(int count, char **words) {
    alarm(20);
    assert(!dlerror() && !dlopen("/absent.so", RTLD_NOW));
    sink = aligned_alloc(64, 64);
    const char *error = dlerror();
    assert(error && strstr(error, "/absent.so"));
    assert(dlopen(words[1], RTLD_NOW));
    assert(dlsym(RTLD_NEXT, "malloc") == dlsym(RTLD_DEFAULT, "malloc"));
    assert(dlsym(RTLD_NEXT, "free") == dlsym(RTLD_DEFAULT, "free"));

    void *allocator = dlopen("libjemalloc.so.2", RTLD_NOW);
    freed_1_300_0_0((void (*)(void *))dlsym(allocator, "free"));
    leaked_1_400_1_400((void *(*)(size_t))dlsym(allocator, "malloc"));
    mapped_1_8192_1_8192();

    std::set_new_handler([] { throw ++handled; });
    try {
        sink = operator new(1UL << 60);
    } catch (int calls) {
        return calls != 1;
    }
    return 1;
}

#endif
