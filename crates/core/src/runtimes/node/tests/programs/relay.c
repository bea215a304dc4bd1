// An add-on whose function works a little, and then calls its argument. Node-API is stable, so its
// few declarations stand here in place of headers that not every Node comes with.
// build relay.node: gcc -O2 -shared -fPIC $SOURCE -o $OUTPUT

#include <stddef.h>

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

Handle napi_register_module_v1(Handle node, Handle exports) {
    Handle function;
    napi_create_function(node, "relay", 5, relay, NULL, &function);
    napi_set_named_property(node, exports, "relay", function);
    return exports;
}
