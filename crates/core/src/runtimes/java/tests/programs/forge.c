// The native method of Forged.java.

#include "forgery.h"

void Java_Forged_forge(void) {
    // The interpreter's frame for this method, and that of its caller.
    uint64_t *own = *(uint64_t **)__builtin_frame_address(0), *caller = (uint64_t *)own[0];
    FORGE(nothing, own[0], own[0]);
    FORGE(circle, caller[0], (uint64_t)caller);
    FORGE(wild_caller, caller[0], 0xdead0000);
    FORGE(wild_return, caller[1], (uint64_t)caller);
    FORGE(no_method, caller[-3], 0);
    FORGE(wild_method, caller[-3], (uint64_t)own);
}
