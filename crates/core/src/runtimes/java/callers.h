// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The fast path, for callers that a walk of the same age has met. As rw_take_plain_steps, it makes
// no calls: it reads only memos and the window, and leaves every other frame to the next step.
#pragma once

#include "interpreted.h"

#define JAVA_CALLERS_AT_ONCE 16
// How many bits a memo has for a frame's size in words.
#define JAVA_REACH_BITS 12

RW_INLINE uint64_t java_memo_key(uint64_t age, uint64_t address, uint64_t more) {
    return rw_mix(rw_mix(age, address), more) | FRAME_ITEM;
}

// Notes the key and the size of the compiled frame at the cursor.
RW_INLINE void java_remember_caller(Walk *walk, uint64_t key) {
    uint64_t memo_key = java_memo_key(java_state(walk)->age, java_pc(walk), 0);
    *rw_memo(walk, memo_key) =
        (Memo){memo_key, key << JAVA_REACH_BITS | java_step(walk)->reach / 8};
}

RW_FUNCTION int rw_java_take_callers(Walk *walk) {
    if (!walk)
        return 0;
    Cursor *cursor = &walk->cursor;
    uint64_t age = java_state(walk)->age;
#pragma GCC unroll 1
    RW_UP_TO(walk, JAVA_CALLERS_AT_ONCE) {
        uint64_t subject = java_pc(walk), bytecode = 0, fp = 0, sp = 0, pc = 0;
        bool is_interpreted = java_is_interpreter(walk, subject);
        if (cursor->frame_count >= EXACT_FRAMES || !(cursor->in_memory >> REGISTER_FP & 1))
            break;
        if (is_interpreted &&
            !(rw_read_window(walk, &fp, cursor->registers[REGISTER_FP]) &&
              java_is_frame_pointer(walk, fp) && rw_read_window(walk, &subject, fp - JAVA_METHOD) &&
              rw_read_window(walk, &bytecode, fp - java_bytecode_slot(walk)) &&
              rw_read_window(walk, &sp, fp - JAVA_SENDER_SP) && sp - fp < JAVA_FRAME_REACH))
            break;
        uint64_t memo_key = java_memo_key(age, subject, bytecode);
        const Memo *memo = rw_memo(walk, memo_key);
        uint64_t key = memo->value;
        if (!is_interpreted) {
            sp = java_sp(walk) + 8 * (key & ((1 << JAVA_REACH_BITS) - 1)) + 8;
            fp = sp - 16;
            key >>= JAVA_REACH_BITS;
        }
        if (memo->key != memo_key || !rw_read_window(walk, &pc, fp + 8) ||
            !java_is_generated(walk, pc))
            break;
        rw_append(walk, rw_item(walk, 0, is_interpreted ? JAVA_INTERPRETED : JAVA_COMPILED, key));
        rw_move_to(cursor, pc, sp, CURSOR_IN_RUNTIME);
        cursor->registers[REGISTER_FP] = fp;
    }
    return 0;
}
