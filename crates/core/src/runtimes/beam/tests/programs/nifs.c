// The NIFs of chains.erl.
// build nifs.so: gcc -O2 -shared -fPIC -I /usr/lib/erlang/usr/include $SOURCE -o $OUTPUT
#include <erl_nif.h>

static ERL_NIF_TERM spin_natively(ErlNifEnv *env, int count, const ERL_NIF_TERM *arguments) {
    for (volatile int round = 0; round < 200000; round++) {
    }
    return enif_make_int(env, count);
}

static ErlNifFunc functions[] = {
    {"spin_in_c", 0, spin_natively, 0},
    {"spin_dirty", 0, spin_natively, ERL_NIF_DIRTY_JOB_CPU_BOUND},
};

ERL_NIF_INIT(chains, functions, NULL, NULL, NULL, NULL)
