// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Puts Lua's frames in the place of each frame of the interpreter, or of a trace.

#include "objects.h"

// How far below the interpreter's frame a trace or its exit may have the stack pointer.
#define LUA_C_REACH 8192
// The most bytes of a Lua stack that are captured.
#define LUA_CAPTURED 16384
// The thread's note is its dispatch table.
#define LUA_NOTE 0

typedef struct {
    // The lua_State with the bounds of its stack, and the interpreter's frame on the C stack.
    uint64_t thread, bottom, top, c_frame;
    // The next frame's base, and its pc or 0. In a capture, `base` is the next slot.
    uint64_t base, pc;
    // Whether that frame is half made or half gone, and whether the C frame has more to show.
    uint8_t is_partial, is_in_run;
} LuaState;

typedef struct {
    LuaCall call;
    Ahead ahead;
} LuaStep;

#define lua_state(walk) rw_state_as(LuaState, walk)
#define lua_step(walk) rw_variables_as(LuaStep, walk)

RW_INLINE bool lua_is_base(const LuaState *state, uint64_t base) {
    return !(base & 7) && base >= state->bottom && base <= state->top;
}

RW_INLINE void lua_take_thread(Walk *walk, uint64_t thread) {
    LuaState *state = lua_state(walk);
    state->thread = thread;
    state->bottom = rw_word_at(walk, thread + LUA_THREAD_STACK) + 16;
    state->top = rw_word_at(walk, thread + LUA_THREAD_LIMIT) + 64;
}

// Finds the innermost frame of a thread that is being interpreted. L->base is stale unless the
// interpreter is calling out, and in a call or a return the base and the pc change
// one by one. Returns whether that frame belongs to this run.
RW_FUNCTION int rw_lua_find_top(Walk *walk) {
    if (!walk)
        return false;
    LuaState *state = lua_state(walk);
    uint64_t pc = rw_register_or_zero(walk, LUA_PC_REGISTER);
    uint64_t base = rw_is_leaf(walk) ? rw_register_or_zero(walk, LUA_BASE_REGISTER) : 0;
    uint64_t kept = rw_register_or_zero(walk, LUA_KEPT_REGISTER);
    bool is_saved = !lua_is_base(state, base) && !lua_is_base(state, kept) &&
                    (!rw_is_leaf(walk) || lua_is_thread(walk, kept));
    if (!lua_is_base(state, base))
        base = is_saved ? rw_word_at(walk, state->thread + LUA_THREAD_BASE) : kept;
    state->base = base;
    state->pc = pc;
    if ((is_saved && !rw_is_leaf(walk)) || !lua_is_base(state, base) ||
        rw_lua_holds(walk, base, pc))
        return true;
    uint32_t call = pc & 3 ? 0 : lua_instruction(walk, pc);
    uint64_t outer = lua_base_before(base, call), function = lua_function_at(walk, base);
    state->is_partial = !function || lua_proto(walk, function);
    bool is_linked = !state->is_partial && rw_word_at(walk, base + LUA_LINK_SLOT) == pc;
    // As C's call of Lua begins and ends, the base is that of the run further out, and the pc is a
    // link or another small number. A built-in such as pcall() makes its call within this run.
    if (rw_is_leaf(walk) && (pc & 3) == LUA_BY_C && rw_word_at(walk, base + LUA_LINK_SLOT) != pc &&
        base == rw_word_at(walk, state->thread + LUA_THREAD_BASE)) {
        state->is_partial = false;
        return false;
    }
    if (rw_is_leaf(walk) && !state->is_partial && !is_linked && !rw_may_be_address(pc) &&
        !lua_is_builtin_in_assembly(walk, function))
        rw_fail(walk, ENDING_RUNTIME_LOST);
    if (!is_linked && (call & 0xff) - LUA_FIRST_CALL <= LUA_LAST_CALL - LUA_FIRST_CALL &&
        lua_is_base(state, outer) && rw_lua_holds(walk, outer, pc)) {
        state->base = outer;
        state->is_partial = false;
    }
    return true;
}

// Begins at a trace or at its exit, where the stack pointer is below the interpreter's frame.
// Returns whether the thread is in either.
RW_FUNCTION int rw_lua_begin_in_trace(Walk *walk) {
    if (!walk)
        return false;
    LuaState *state = lua_state(walk);
    uint64_t dispatch = rw_register_or_zero(walk, LUA_DISPATCH_REGISTER);
    uint64_t thread = rw_guess(walk, dispatch, lua_layout(walk)->current);
    if (!lua_is_thread(walk, thread))
        return false;
    uint64_t base = rw_guess(walk, dispatch, lua_layout(walk)->current + LUA_TRACE_BASE);
    int32_t activity = rw_guess(walk, dispatch, lua_layout(walk)->activity);
    bool is_known = thread == state->thread;
    uint64_t c_frame = is_known ? state->c_frame : lua_c_frame(walk, thread);
    bool is_exiting = !rw_is_in_generated_code(walk) &&
                      (activity >= 0 || activity == LUA_EXITING || !rw_is_leaf(walk));
    if ((!base && !is_exiting) || c_frame - walk->cursor.registers[REGISTER_SP] > LUA_C_REACH)
        return false;
    if (!is_known || !state->base) {
        lua_take_thread(walk, thread);
        state->base = base ?: rw_word_at(walk, thread + LUA_THREAD_BASE);
    }
    state->c_frame = c_frame;
    state->pc = 0;
    return true;
}

// Returns whether the interpreter's frame is at `sp`, and linked to its thread.
RW_FUNCTION int rw_lua_begin_at(Walk *walk, uint64_t sp) {
    if (!walk)
        return false;
    LuaState *state = lua_state(walk);
    uint64_t thread = rw_stack_word(walk, sp + LUA_C_THREAD);
    if (thread && thread == state->thread && sp == state->c_frame) {
        state->pc = rw_stack_word(walk, sp + LUA_C_PC);
        return true;
    }
    if (!lua_is_thread(walk, thread) || lua_c_frame(walk, thread) != sp)
        return false;
    lua_take_thread(walk, thread);
    state->c_frame = sp;
    state->base = 0;
    return true;
}

// Whether the interpreter's frame at `sp` is entering or leaving an FFI callback, and so has no Lua
// frames. It then has the C type state in place of a pc. If so, takes up the run that called C.
RW_FUNCTION int rw_lua_pass_callback(Walk *walk, uint64_t sp) {
    if (!walk)
        return false;
    LuaState *state = lua_state(walk);
    uint64_t dispatch = rw_register_or_zero(walk, LUA_DISPATCH_REGISTER);
    uint64_t types = rw_guess(walk, dispatch, lua_layout(walk)->current + LUA_TYPE_STATE);
    if (!types || types != rw_register_or_zero(walk, LUA_PC_REGISTER))
        return false;
    uint64_t thread = rw_guess(walk, dispatch, lua_layout(walk)->current);
    if (!lua_is_thread(walk, thread))
        return false;
    uint64_t linked = lua_c_frame(walk, thread), base = rw_word_at(walk, thread + LUA_THREAD_BASE);
    if (linked != sp && rw_is_leaf(walk))
        return false;
    uint64_t link = rw_word_at(walk, base + LUA_LINK_SLOT);
    if ((link & 7) == LUA_CONTINUED && rw_word_at(walk, base + LUA_CONTINUER) == LUA_FFI_CALLBACK) {
        // A C function there was tail-called, either by this callback or by one further out.
        if (!lua_proto(walk, lua_function_at(walk, base)))
            rw_fail(walk, ENDING_RUNTIME_LOST);
        base -= link & ~7ull;
    }
    lua_take_thread(walk, thread);
    state->c_frame = linked == sp ? lua_previous_c_frame(walk, sp) : linked;
    state->base = base;
    return true;
}

RW_INLINE Ending lua_end_run(Walk *walk) {
    LuaState *state = lua_state(walk);
    uint64_t c_frame = state->c_frame;
    state->c_frame = lua_previous_c_frame(walk, c_frame);
    state->is_in_run = false;
    return rw_lua_return(walk, c_frame);
}

RW_INLINE Ending lua_begin_run(Walk *walk) {
    LuaState *state = lua_state(walk);
    bool is_generated = rw_is_in_generated_code(walk);
    uint64_t sp = walk->cursor.registers[REGISTER_SP];
    if (!is_generated && !state->thread && rw_lua_pass_callback(walk, sp))
        return rw_lua_return(walk, sp);
    // The interpreter's own subroutines have only a return address, and leave its registers alone.
    if (!is_generated &&
        (rw_lua_begin_at(walk, sp) || (rw_is_leaf(walk) && rw_lua_begin_at(walk, sp + 8)))) {
        // lj_vm_cpcall() runs C under protection, and has no Lua frames.
        if ((int32_t)rw_stack_word(walk, state->c_frame + LUA_C_RESULTS) < 0)
            return lua_end_run(walk);
        if (!state->base) {
            rw_remember(walk, LUA_NOTE, rw_register_or_zero(walk, LUA_DISPATCH_REGISTER));
            if (!rw_lua_find_top(walk))
                return lua_end_run(walk);
        }
    } else if (!is_generated && !rw_is_leaf(walk) &&
               lua_is_thread(walk, rw_stack_word(walk, sp + LUA_C_THREAD))) {
        // An error has unlinked this run, and Lua's frames, ahead of the C stack.
        return ENDING_RUNTIME_LOST;
    } else if (rw_lua_begin_in_trace(walk)) {
        RW_TRY(rw_keep_value(walk, LUA_TRACE, 0));
    } else if (is_generated) {
        return rw_decline(walk);
    } else {
        uint64_t c_frame = lua_unlinked_frame(walk, &lua_step(walk)->ahead);
        uint64_t caller = rw_stack_word(walk, c_frame + LUA_C_RETURN);
        if (!rw_is_leaf(walk) || !rw_ends_with_call(rw_guess(walk, caller - 8, 0)))
            return ENDING_RUNTIME_LOST;
        return rw_lua_return(walk, c_frame);
    }
    state->is_in_run = true;
    return ENDING_STEPPED;
}

RW_INLINE uint64_t lua_string_hash(Walk *walk, uint64_t slot) {
    uint64_t object = rw_word_at(walk, slot);
    bool is_string = (rw_word_at(walk, object + LUA_OBJECT_KIND) >> 8 & 255) == LUA_STRING_KIND;
    return is_string ? rw_word_at(walk, object + LUA_STRING_HASH) : 0;
}

// The same as Proto::fingerprint().
RW_FUNCTION uint64_t rw_lua_fingerprint(Walk *walk, uint64_t proto) {
    if (!walk)
        return 0;
    uint64_t file = rw_word_at(walk, proto + LUA_PROTO_FILE);
    uint64_t size = (uint32_t)rw_word_at(walk, proto + LUA_PROTO_WHOLE_SIZE);
    uint64_t sum = 31 * size + rw_word_at(walk, proto + LUA_PROTO_LINES);
    sum = 31 * sum + rw_word_at(walk, file + LUA_STRING_HASH);
    if ((uint8_t)rw_word_at(walk, file + LUA_STRING_TEXT) == '@')
        return sum;
    uint64_t names = rw_word_at(walk, proto + LUA_PROTO_NAMES) & -8ull;
    uint64_t constants = rw_word_at(walk, proto + LUA_PROTO_CONSTANTS);
    uint32_t objects = rw_word_at(walk, proto + LUA_PROTO_OBJECTS);
#pragma GCC unroll 1
    for (uint64_t index = 0; index < LUA_HASHED; index++) {
        uint64_t at = names + 8 * index, left = proto + size - at;
        if (names && at < proto + size)
            sum = 31 * sum + (rw_word_at(walk, at) << (left < 8 ? 64 - 8 * left : 0));
        if (index < objects)
            sum = 31 * sum + lua_string_hash(walk, constants - 8 * (index + 1));
    }
    return sum;
}

// Describes the frame at `base` in the step's call, and returns a key for that.
RW_FUNCTION uint64_t rw_lua_describe(Walk *walk, uint64_t base, uint64_t pc, int is_caller) {
    if (!walk)
        return 0;
    LuaCall *call = &lua_step(walk)->call;
    LuaPlace *place = is_caller ? &call->caller : &call->callee;
    *place = (LuaPlace){.proto = base ? lua_proto(walk, lua_function_at(walk, base)) : 0};
    if (!place->proto)
        return 0;
    uint64_t count = rw_word_at(walk, place->proto + LUA_PROTO_COUNT) >> 32;
    place->pc = pc - place->proto - LUA_PROTO_SIZE <= 4 * count ? pc : 0;
    place->fingerprint = rw_lua_fingerprint(walk, place->proto);
    return rw_mix(rw_mix(place->proto + count, place->pc), place->fingerprint);
}

// Asks about the step's call, which the frame at `outer` has made of that at `base`.
RW_FUNCTION int rw_lua_ask(Walk *walk, uint64_t key, uint64_t outer, uint64_t base) {
    if (!walk)
        return false;
    LuaQuestion *question = RW_VIEW(LuaQuestion, walk->room.bytes);
    uint64_t count = (base + LUA_FUNCTION_SLOT - outer) / 8;
    question->call = lua_step(walk)->call;
    question->closure = lua_object(rw_guess(walk, outer, LUA_FUNCTION_SLOT), LUA_FUNCTION);
    question->receiver = rw_guess(walk, base, 0);
    question->slot_count = count < LUA_SLOTS ? count : LUA_SLOTS;
#pragma GCC unroll 1
    for (uint64_t index = 0; index < LUA_SLOTS; index++) {
        if (index >= count)
            break;
        question->slots[index] = rw_guess(walk, outer, 8 * index);
    }
    return rw_ask(walk, key, sizeof(*question));
}

RW_INLINE Ending lua_keep_frame(Walk *walk) {
    LuaState *state = lua_state(walk);
    uint64_t base = state->base, own = base, pc = 0;
    if (base == state->bottom)
        return lua_end_run(walk);
    if (!lua_is_base(state, base))
        return ENDING_RUNTIME_LOST;
    uint64_t link = rw_word_at(walk, base + LUA_LINK_SLOT);
    if ((link & 7) == LUA_VARARG) {
        base -= link & ~7ull;
        link = lua_is_base(state, base) ? rw_word_at(walk, base + LUA_LINK_SLOT) : 0;
    }
    uint64_t outer = base - (link & ~7ull);
    bool ends_run = (link & 3) == LUA_BY_C;
    if (!(link & 3)) {
        pc = link;
        outer = lua_base_before(base, lua_instruction(walk, pc));
    } else if ((link & 7) == LUA_CONTINUED) {
        ends_run = rw_word_at(walk, base + LUA_CONTINUER) == LUA_FFI_CALLBACK;
        pc = ends_run ? 0 : rw_word_at(walk, base + LUA_CONTINUED_PC);
    }
    if (outer >= base || !lua_is_base(state, outer))
        return ENDING_RUNTIME_LOST;

    uint64_t key = rw_lua_describe(walk, pc ? outer : 0, pc, true);
    const LuaCall *call = &lua_step(walk)->call;
    if (!(link & 3) && !call->caller.pc)
        return ENDING_RUNTIME_LOST;
    key = rw_mix(rw_mix(1, key),
                 rw_lua_describe(walk, state->is_partial ? 0 : own, state->pc, false));
    if (!state->is_partial && (call->callee.proto || call->caller.pc)) {
        key = rw_mix(key, walk->cursor.address_space) & RW_ITEM_VALUE_MASK;
        if (!rw_is_told(walk, key))
            rw_lua_ask(walk, key, outer, base);
        RW_TRY(rw_keep_value(walk, LUA_FRAME, key));
    }
    state->base = outer;
    state->pc = pc;
    state->is_partial = false;
    return ends_run ? lua_end_run(walk) : ENDING_STEPPED;
}

// Which frame is innermost depends on registers that a capture may lack. So it reads what any slot
// may lead to, in the running coroutine and in those that have resumed it.
RW_INLINE Ending lua_capture(Walk *walk) {
    LuaState *state = lua_state(walk);
    if (state->base < state->top && state->base < state->bottom + LUA_CAPTURED) {
        uint64_t value = rw_word_at(walk, state->base);
        state->base += 8;
        if (lua_object(value, LUA_FUNCTION))
            rw_lua_describe(walk, state->base + 8, 0, false);
        else if (!(value & 3) && !(value >> LUA_TYPE_SHIFT) && rw_may_be_address(value))
            lua_instruction(walk, value);
        walk->room.failure = 0;
        return ENDING_STEPPED;
    }
    uint64_t dispatch = rw_register_or_zero(walk, LUA_DISPATCH_REGISTER), thread = 0;
    if (state->thread) {
        thread = rw_guess(walk, state->c_frame, LUA_C_SIZE + LUA_C_THREAD);
    } else {
        if (!lua_is_thread(walk, rw_guess(walk, dispatch, lua_layout(walk)->current)))
            dispatch = rw_recall(walk, LUA_NOTE);
        thread = rw_guess(walk, dispatch, lua_layout(walk)->current);
        rw_guess(walk, dispatch, lua_layout(walk)->current + LUA_TRACE_BASE);
        rw_guess(walk, dispatch, lua_layout(walk)->current + LUA_TYPE_STATE);
        rw_guess(walk, dispatch, lua_layout(walk)->activity);
    }
    if (!lua_is_thread(walk, thread) || lua_c_frame(walk, thread) <= state->c_frame)
        return ENDING_WHOLE;
    lua_take_thread(walk, thread);
    rw_word_at(walk, thread + LUA_THREAD_BASE);
    state->c_frame = lua_c_frame(walk, thread);
    state->base = state->bottom + LUA_FUNCTION_SLOT;
    return ENDING_STEPPED;
}

RW_INLINE Ending lua_take_step(Walk *walk) {
    if (rw_unlikely(rw_is_capturing(walk)))
        return lua_capture(walk);
    return lua_state(walk)->is_in_run ? lua_keep_frame(walk) : lua_begin_run(walk);
}

RW_DEFINE_STEPS(lua_take_step)
