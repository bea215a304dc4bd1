// As allocating.c, with C++'s operators.
// build newing: g++ -O1 -std=c++17 -fno-allocation-dce $SOURCE -o $OUTPUT
// build newing-jemalloc: g++ -O1 -std=c++17 -fno-allocation-dce $SOURCE -o $OUTPUT -ljemalloc
// build newing-mimalloc: g++ -O1 -std=c++17 -fno-allocation-dce $SOURCE -o $OUTPUT -lmimalloc
// build newing-tcmalloc: g++ -O1 -std=c++17 $SOURCE -o $OUTPUT -ltcmalloc_minimal
// build newing-tcmalloc-static: g++ -O1 -std=c++17 $SOURCE -o $OUTPUT -l:libtcmalloc_minimal.a

#include <cstdlib>
#include <new>

#include "spin.h"

struct alignas(256) Aligned {
    char bytes[512];
};

struct Plain {
    char bytes[48];
};

static void *volatile kept;

template <typename T> static T *used(T *block) { return static_cast<T *>(kept = block); }

extern "C" {
FRAME void plain_3_144_2_96() {
    delete used(new Plain);
    kept = new Plain;
    kept = new (std::nothrow) Plain;
}

FRAME void array_2_3000_1_2000() {
    delete[] used(new char[1000]);
    kept = new char[2000];
}

FRAME void aligned_2_1024_1_512() {
    delete used(new Aligned);
    kept = new Aligned;
}
}

// What follows a failed `new` must still be counted. mimalloc aborts instead of throwing.
int main(int count, char **) {
    try {
        kept = count > 1 ? new char[static_cast<size_t>(count) << 58] : nullptr;
    } catch (const std::bad_alloc &) {
    }
    plain_3_144_2_96();
    array_2_3000_1_2000();
    aligned_2_1024_1_512();
}
