// SPDX-License-Identifier: MIT OR GPL-2.0-only
// JIT-generated code has no unwind rules, so it is walked by frame pointer. But in a prologue or an
// epilogue that register is the caller's, and the step would skip the caller. This file detects
// those cases by decoding the instructions that are about to run.
#pragma once

#include "environment.h"

// Enough for the JVM's stub for interface calls. Decoding usually stops after a few instructions.
#define RW_INSTRUCTIONS_AHEAD 36

// What an instruction tells of the frame, with an amount where there is one.
enum {
    // Nothing: it is a call, an indirect jump, a pop, or not known here.
    RW_UNTOLD,
    // It moves the stack pointer by the amount, which may be 0, and leaves the frame pointer alone.
    RW_PASSES,
    // It jumps by the amount.
    RW_JUMPS,
    // The frame pointer is the caller's, and the return address is at rsp plus the amount.
    RW_UNFRAMED,
    // It copies the stack pointer to the frame pointer.
    RW_SETS_FRAME,
    // It adds the amount to the frame pointer.
    RW_RAISES_FRAME,
};

#define RW_TELLING(kind, length, amount)                                                           \
    ((uint64_t)(int64_t)(amount) << 32 | (length) << 8 | (kind))
#define RW_KIND(telling) ((uint8_t)(telling))
#define RW_LENGTH(telling) ((uint8_t)((telling) >> 8))
#define RW_AMOUNT(telling) ((int64_t)(telling) >> 32)

// The length of a ModRM byte with its SIB byte and displacement, or 0 if a register operand is rsp
// or rbp. Bits 2 and 0 of `exempt` (as REX.R and REX.B) skip that test for the reg and r/m fields.
RW_INLINE uint32_t rw_operand_length(uint32_t code, uint32_t exempt) {
    uint32_t mode = code >> 6 & 3, base = code & 7, length = 1;
    if (((code & 0x30) == 0x20 && !(exempt & 4)) || ((code & 0xc6) == 0xc4 && !(exempt & 1)))
        return 0;
    if (mode != 3 && base == 4) {
        length++;
        base = code >> 8 & 7;
    }
    return length + (mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0);
}

// The length of a common instruction that goes on to the next and leaves rsp and rbp alone, or 0.
RW_INLINE uint32_t rw_plain_length(uint64_t code) {
    uint32_t rex = (code & 0xf0) == 0x40 ? code & 0xff : 0, length = rex ? 2 : 1, exempt = rex;
    code >>= rex ? 8 : 0;
    uint32_t opcode = code & 0xff, next = code >> 8 & 0xff;
    if (opcode == 0x90)
        return length;
    if (opcode >> 4 == 7)
        return length + 1;
    if (opcode == 0x0f && next >> 4 == 8)
        return length + 5;
    if (opcode >> 3 == 0xb8 >> 3)
        return (opcode & 6) == 4 && !(rex & 1) ? 0 : length + (rex & 8 ? 8 : 4);

    if (opcode == 0x0f && (next == 0x1f || next >> 4 == 4 || (next & 0xf6) == 0xb6)) {
        length++;
        code >>= 8;
    } else if (opcode == 0x39 || opcode == 0x3b) {
        exempt = 5;
    } else if (opcode == 0x80 || opcode == 0x83 || opcode == 0xc1 ||
               (opcode == 0xf6 && !(next & 0x38))) {
        length += 1;
        exempt |= 4;
    } else if (opcode == 0x81 || opcode == 0xc7 || (opcode == 0xf7 && !(next & 0x38))) {
        length += 4;
        exempt |= 4;
    } else if (opcode & 0xc4 && opcode >> 2 != 0x88 >> 2 && opcode != 0x85 && opcode != 0x8d &&
               opcode != 0x63) {
        return 0;
    }
    uint32_t operands = rw_operand_length(code >> 8, exempt);
    return operands ? length + operands : 0;
}

// Decodes the instruction at the start of these eight bytes into a kind, a length and an amount.
RW_FUNCTION uint64_t rw_telling(uint64_t code) {
    uint32_t first = code & 0xff, three = code & 0xffffff;
    // push rbp, ret, or jmp [rbx + BYTE], with which the JVM's frameless stubs enter a method
    if (first == 0x55 || first == 0xc3 || first == 0xc2 || (code & 0xffff) == 0x63ff)
        return RW_TELLING(RW_UNFRAMED, 0, 0);
    if (first == 0xeb)
        return RW_TELLING(RW_JUMPS, 2, (int8_t)(code >> 8));
    if (first == 0xe9)
        return RW_TELLING(RW_JUMPS, 5, (int32_t)(code >> 8));
    // mov [rsp + BYTE], rbp
    if ((uint32_t)code == 0x246c8948)
        return RW_TELLING(RW_UNFRAMED, 0, (int8_t)(code >> 32) + 8);
    if (three == 0xe58948 || three == 0xec8b48)
        return RW_TELLING(RW_SETS_FRAME, 3, 0);
    if (three == 0xc58348)
        return RW_TELLING(RW_RAISES_FRAME, 4, (int8_t)(code >> 24));
    // sub rsp, BYTE or WORD
    if (three == 0xec8348)
        return RW_TELLING(RW_PASSES, 4, -(int8_t)(code >> 24));
    if (three == 0xec8148)
        return RW_TELLING(RW_PASSES, 7, -(int64_t)(int32_t)(code >> 24));
    // Of the instructions with a size prefix, only padding is common.
    uint32_t padding = (code & 0xffff) == 0x9066 || three == 0x1f0f66;
    uint32_t length = rw_plain_length(padding ? code >> 8 : code);
    return length ? RW_TELLING(RW_PASSES, length + padding, 0) : RW_UNTOLD;
}

// For a thread stopped in generated code: the stack address of its return address, if the frame
// pointer does not lead there. Else 0.
RW_FUNCTION uint64_t rw_unframed_return(Walk *walk, uint64_t fp) {
    if (!walk)
        return 0;
    uint64_t pc = walk->cursor.registers[REGISTER_PC], sp = walk->cursor.registers[REGISTER_SP];
    uint64_t code = 0, telling = RW_UNTOLD;
#pragma GCC unroll 1
    for (int count = 0; count < RW_INSTRUCTIONS_AHEAD; count++) {
        if (rw_env_read(walk, &code, sizeof(code), pc))
            return 0;
        telling = rw_telling(code);
        pc += RW_LENGTH(telling);
        if (RW_KIND(telling) == RW_JUMPS) {
            pc += RW_AMOUNT(telling);
            continue;
        }
        sp += RW_AMOUNT(telling);
        if (RW_KIND(telling) != RW_PASSES)
            break;
    }
    switch (RW_KIND(telling)) {
    case RW_UNFRAMED:
        return sp;
    case RW_SETS_FRAME:
        telling = rw_telling(code >> 24);
        return sp + 8 + (RW_KIND(telling) == RW_RAISES_FRAME ? RW_AMOUNT(telling) : 0);
    case RW_RAISES_FRAME:
        return fp == walk->cursor.registers[REGISTER_SP] ? sp + 8 : 0;
    }
    return 0;
}
