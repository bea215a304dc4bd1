// An add-on whose function works a little, and then calls its argument. Another spoils the frames
// above it. Node-API is stable, so it is declared here: not every Node comes with headers.
// build relay.node: gcc -O2 -fno-omit-frame-pointer -shared -fPIC $SOURCE -o $OUTPUT

#include <stddef.h>

#include "forgery.h"

typedef void *Handle;

int napi_get_cb_info(Handle, Handle call, size_t *count, Handle *arguments, Handle *self, void **);
int napi_call_function(Handle, Handle self, Handle function, size_t, Handle *, Handle *result);
int napi_create_function(Handle, const char *, size_t, Handle (*)(Handle, Handle), void *,
                         Handle *);
int napi_set_named_property(Handle, Handle object, const char *, Handle value);

__attribute__((noipa)) static Handle call_back(Handle node, Handle self, Handle function) {
    Handle result = NULL;
    for (volatile int round = 0; round < 20; round++) {
    }
    napi_call_function(node, self, function, 0, NULL, &result);
    return result;
}

static Handle relay(Handle node, Handle call) {
    size_t count = 1;
    Handle function, self;
    napi_get_cb_info(node, call, &count, &function, &self, NULL);
    return call_back(node, self, function);
}

static Handle forge(Handle node, Handle call) {
    // The first JavaScript frame has two tagged pointers, and lies above a frame with a type.
    uint64_t *frame = __builtin_frame_address(0);
    while (frame[-1] > 127 || frame[-1] < 6 || frame[-1] & 1 ||
           !(((uint64_t *)frame[0])[-1] & ((uint64_t *)frame[0])[-2] & 1))
        frame = (uint64_t *)frame[0];
    frame = (uint64_t *)frame[0];
    FORGE(nothing, frame[0], frame[0]);
    FORGE(circle, frame[0], (uint64_t)frame);
    FORGE(wild_caller, frame[0], 0xdead0000);
    FORGE(wild_return, frame[1], (uint64_t)frame);
    FORGE(no_method, frame[-2], 0x7000dead0001);
    FORGE(wild_method, frame[-2], frame[-1]);
    return NULL;
}

Handle napi_register_module_v1(Handle node, Handle exports) {
    Handle function;
    napi_create_function(node, "relay", 5, relay, NULL, &function);
    napi_set_named_property(node, exports, "relay", function);
    napi_create_function(node, "forge", 5, forge, NULL, &function);
    napi_set_named_property(node, exports, "forge", function);
    return exports;
}
