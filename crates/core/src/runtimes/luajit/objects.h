// SPDX-License-Identifier: MIT OR GPL-2.0-only
// LuaJIT's threads, functions and frames, as its lj_obj.h and lj_frame.h lay them out.
#pragma once

#include "abi.h"
#include "c_frames.h"

enum { LUA_THREAD_BASE = 32, LUA_THREAD_LIMIT = 48, LUA_THREAD_STACK = 56, LUA_THREAD_C = 80 };
// From `cur_L` in the global_State: `jit_base` and `ctype_state`.
enum { LUA_TRACE_BASE = 8, LUA_TYPE_STATE = 16 };
// The type of a thread.
enum { LUA_THREAD = 6 };

// Below a frame's base are its function and a link. A link is the caller's pc, or else a distance
// with one of these in its low three bits. A continuation has two more slots.
enum { LUA_FUNCTION_SLOT = -16, LUA_LINK_SLOT = -8, LUA_CONTINUED_PC = -24, LUA_CONTINUER = -32 };
enum { LUA_BY_C = 1, LUA_CONTINUED = 2, LUA_VARARG = 3 };
enum { LUA_FFI_CALLBACK = 1 };
// The opcodes that push a frame.
enum { LUA_FIRST_CALL = 65, LUA_LAST_CALL = 70 };
// FUNCCW, after which come those of built-ins.
enum { LUA_LAST_OPCODE = 96 };
// What vmstate is while a trace is being left. In a trace it is not negative.
enum { LUA_EXITING = ~3 };

#define lua_layout(walk) rw_constants_as(LuaLayout, walk)

RW_INLINE bool lua_is_thread(Walk *walk, uint64_t object) {
    return !(object & 7) && (uint8_t)(rw_guess(walk, object, 8) >> 8) == LUA_THREAD;
}

RW_INLINE uint64_t lua_c_frame(Walk *walk, uint64_t thread) {
    return rw_word_at(walk, thread + LUA_THREAD_C) & ~3ull;
}

RW_INLINE uint64_t lua_previous_c_frame(Walk *walk, uint64_t c_frame) {
    return rw_stack_word(walk, c_frame + LUA_C_PREVIOUS) & ~3ull;
}

// The object that a value refers to, if it has this type. Else 0.
RW_INLINE uint64_t lua_object(uint64_t value, uint64_t type) {
    return ~value >> LUA_TYPE_SHIFT == type ? value & ((1ull << LUA_TYPE_SHIFT) - 1) : 0;
}

// A function's GCproto, or 0 if it is not written in Lua.
RW_INLINE uint64_t lua_proto(Walk *walk, uint64_t function) {
    if (!function || (uint8_t)(rw_word_at(walk, function + 8) >> 16))
        return 0;
    return rw_word_at(walk, function + LUA_FUNCTION_CODE) - LUA_PROTO_SIZE;
}

// The instruction before `pc`. It is read as half of an aligned word, which is in one line.
RW_INLINE uint32_t lua_instruction(Walk *walk, uint64_t pc) {
    return rw_guess(walk, (pc - 4) & -8ull, 0) >> (pc & 4 ? 0 : 32);
}

// Such a built-in has an opcode of its own, and runs in the interpreter.
RW_INLINE bool lua_is_builtin_in_assembly(Walk *walk, uint64_t function) {
    return (uint8_t)lua_instruction(walk, rw_word_at(walk, function + LUA_FUNCTION_CODE) + 4) >
           LUA_LAST_OPCODE;
}

RW_INLINE uint64_t lua_function_at(Walk *walk, uint64_t base) {
    return lua_object(rw_word_at(walk, base + LUA_FUNCTION_SLOT), LUA_FUNCTION);
}

// Whether the frame at `base` is of a Lua function that holds `pc`.
RW_FUNCTION int rw_lua_holds(Walk *walk, uint64_t base, uint64_t pc) {
    uint64_t proto = walk ? lua_proto(walk, lua_function_at(walk, base)) : 0;
    return proto && !(pc & 3) &&
           pc - proto - LUA_PROTO_SIZE <= 4 * (rw_word_at(walk, proto + LUA_PROTO_COUNT) >> 32);
}

// The base of the frame that has made the one at `base` with this instruction.
RW_INLINE uint64_t lua_base_before(uint64_t base, uint64_t instruction) {
    return base - 8 * (2 + (instruction >> 8 & 0xff));
}
