// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Defines rw_decode of instructions.h, by the opcode maps in appendix A of Intel's manual,
// volume 2.
#pragma once

#include "instructions.h"

// The bits of a REX prefix.
enum { RW_REX_B = 1, RW_REX_R = 4, RW_REX_W = 8 };
// Which of a ModRM byte's operands an instruction writes.
enum { RW_WRITES_NEITHER, RW_WRITES_RM, RW_WRITES_REG };
// The numbers of the two registers in an instruction.
enum { RW_CODE_SP = 4, RW_CODE_FP = 5 };

// The length of a ModRM byte with its SIB byte and displacement.
RW_INLINE uint32_t rw_operand_length(uint32_t code) {
    uint32_t mode = code >> 6 & 3, base = code & 7, length = 1;
    if (mode != 3 && base == 4) {
        length++;
        base = code >> 8 & 7;
    }
    return length + (mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0);
}

// Decodes an instruction whose ModRM byte starts `code`, and which has `others` bytes besides.
RW_INLINE uint64_t rw_decode_operands(uint32_t code, uint32_t others, uint32_t rex,
                                      uint32_t writes) {
    uint32_t written = 0;
    if (writes == RW_WRITES_REG && !(rex & RW_REX_R))
        written = code >> 3 & 7;
    if (writes == RW_WRITES_RM && !(rex & RW_REX_B) && (code & 0xc0) == 0xc0)
        written = code & 7;
    if (written == RW_CODE_SP)
        return RW_UNTOLD;
    uint32_t length = others + rw_operand_length(code);
    return RW_DECODED(written == RW_CODE_FP ? RW_CHANGES_FP : RW_PASSES, length & 15, 0);
}

// An instruction of the map 0F (1), 0F 38 (2) or 0F 3A (3), from its opcode. `before` bytes precede
// that. Vector instructions are taken to write neither of the two registers.
RW_INLINE uint64_t rw_decode_escaped(uint64_t code, uint32_t map, uint32_t before, uint32_t rex) {
    uint32_t opcode = code & 0xff, writes = RW_WRITES_NEITHER, immediate = map == 3;
    if (map == 1) {
        if (opcode >> 4 == 8)
            return RW_DECODED(RW_PASSES, before + 5, 0);
        // rdtsc, vzeroupper, cpuid and bswap
        if (opcode == 0x31 || opcode == 0x77 || opcode == 0xa2 || opcode >> 3 == 0xc8 >> 3)
            return RW_DECODED(RW_PASSES, before + 1, 0);
        if (opcode < 0x0d)
            return RW_UNTOLD;
        immediate = opcode >> 2 == 0x70 >> 2 || (opcode & 0xf7) == 0xa4 || opcode == 0xba ||
                    opcode == 0xc2 || opcode - 0xc4 <= 2;
        // cmov, movzx, movsx and imul
        if (opcode >> 4 == 4 || (opcode & 0xf6) == 0xb6 || opcode == 0xaf)
            writes = RW_WRITES_REG;
    }
    return rw_decode_operands(code >> 8, before + 1 + immediate, rex, writes);
}

// A one-byte opcode that has a ModRM byte. `wide` is the size of a full immediate.
RW_INLINE uint64_t rw_decode_with_operands(uint64_t code, uint32_t before, uint32_t rex,
                                           uint32_t wide) {
    uint32_t opcode = code & 0xff, operation = code >> 11 & 7;
    uint32_t writes = RW_WRITES_RM, immediate = 0;
    if (opcode >> 3 == 0x38 >> 3 || opcode >> 1 == 0x84 >> 1 || opcode >> 3 == 0xd8 >> 3) {
        writes = RW_WRITES_NEITHER;
    } else if (opcode < 0x40 || opcode - 0x86 <= 0x8b - 0x86) {
        writes = opcode & 2 ? RW_WRITES_REG : RW_WRITES_RM;
    } else if (opcode == 0x63 || opcode == 0x8d || (opcode & 0xfd) == 0x69) {
        writes = RW_WRITES_REG;
        immediate = opcode == 0x69 ? wide : opcode == 0x6b;
    } else if (opcode >> 2 == 0x80 >> 2) {
        writes = operation == 7 ? RW_WRITES_NEITHER : RW_WRITES_RM;
        immediate = opcode == 0x81 ? wide : 1;
    } else if (opcode >> 1 == 0xc0 >> 1 || opcode >> 1 == 0xc6 >> 1) {
        immediate = opcode == 0xc7 ? wide : 1;
    } else if (opcode >> 1 == 0xf6 >> 1) {
        writes = operation >> 1 == 1 ? RW_WRITES_RM : RW_WRITES_NEITHER;
        immediate = operation ? 0 : opcode & 1 ? wide : 1;
    } else if (opcode == 0x8f || (opcode == 0xff && operation >= 2)) {
        uint32_t length = (before + 1 + rw_operand_length(code >> 8)) & 15;
        if (opcode == 0x8f || operation == 6)
            return RW_DECODED(RW_PUSHES_OR_POPS, length, opcode == 0x8f ? 8 : -8);
        uint32_t kind = operation == 2 ? RW_CALLS : RW_JUMPS_INDIRECTLY;
        return operation & 1 ? RW_UNTOLD : RW_DECODED(kind, length, code >> 8 & 0xff);
    } else if (opcode >> 2 != 0xd0 >> 2 && opcode < 0xfe) {
        return RW_UNTOLD;
    }
    return rw_decode_operands(code >> 8, before + 1 + immediate, rex, writes);
}

// Any one-byte opcode, after `before` bytes of prefixes.
RW_INLINE uint64_t rw_decode_opcode(uint64_t code, uint32_t before, uint32_t rex, uint32_t wide) {
    uint32_t opcode = code & 0xff, length = before + 1;
    uint32_t named = rex & RW_REX_B ? 0 : opcode & 7;
    if (opcode >> 4 == 5 && named == RW_CODE_FP)
        return RW_DECODED(opcode & 8 ? RW_POPS_FP : RW_PUSHES_FP, length, 0);
    if (opcode >> 4 == 5)
        return named == RW_CODE_SP && opcode & 8
                   ? RW_UNTOLD
                   : RW_DECODED(RW_PUSHES_OR_POPS, length, opcode & 8 ? 8 : -8);
    if ((opcode & 0xfd) == 0x68)
        return RW_DECODED(RW_PUSHES_OR_POPS, length + (opcode & 2 ? 1 : wide), -8);
    if (opcode >> 1 == 0x9c >> 1)
        return RW_DECODED(RW_PUSHES_OR_POPS, length, opcode & 1 ? 8 : -8);
    if (opcode >> 3 == 0xb8 >> 3)
        return named == RW_CODE_SP ? RW_UNTOLD
                                   : RW_DECODED(named == RW_CODE_FP ? RW_CHANGES_FP : RW_PASSES,
                                                length + (rex & RW_REX_W ? 8 : wide), 0);
    // An operation on the accumulator and an immediate
    if ((opcode & 0xc6) == 4 || opcode >> 1 == 0xa8 >> 1)
        return RW_DECODED(RW_PASSES, length + (opcode & 1 ? wide : 1), 0);
    if (opcode >> 4 == 7 || opcode >> 3 == 0xb0 >> 3)
        return RW_DECODED(RW_PASSES, length + 1, 0);
    // nop, fwait, sign extensions and string operations
    if (opcode == 0x90 || opcode == 0x9b || opcode >> 1 == 0x98 >> 1 ||
        opcode - 0xa4 <= 0xaf - 0xa4)
        return RW_DECODED(RW_PASSES, length, 0);
    if (opcode < 0x40 && opcode & 4)
        return RW_UNTOLD;
    return rw_decode_with_operands(code, before, rex, wide);
}

// The instructions that make and end frames, and those that leave. Else RW_UNTOLD.
RW_INLINE uint64_t rw_decode_landmark(uint64_t code) {
    uint32_t first = code & 0xff, three = code & 0xffffff;
    if (first == 0xc3 || first == 0xc2)
        return RW_RETURNS;
    if (first == 0xe8)
        return RW_DECODED(RW_CALLS, 5, 0);
    if (first == 0xeb)
        return RW_DECODED(RW_JUMPS, 2, (int8_t)(code >> 8));
    if (first == 0xe9)
        return RW_DECODED(RW_JUMPS, 5, (int32_t)(code >> 8));
    if (first == 0xc9 || three == 0xec8948 || three == 0xe58b48)
        return RW_LEAVES_FRAME;
    // mov [rsp + BYTE], rbp
    if ((uint32_t)code == 0x246c8948)
        return RW_DECODED(RW_SAVES_FP, 5, (int8_t)(code >> 32));
    if (three == 0xe58948 || three == 0xec8b48)
        return RW_DECODED(RW_SETS_FRAME, 3, 0);
    if (three == 0xc58348)
        return RW_DECODED(RW_RAISES_FRAME, 4, (int8_t)(code >> 24));
    // sub or add of a byte or a word to rsp
    int64_t amount = three & 0x200 ? (int8_t)(code >> 24) : (int32_t)(code >> 24);
    uint32_t length = three & 0x200 ? 4 : 7;
    if ((three & 0xfffdff) == 0xec8148)
        return RW_DECODED(RW_PASSES, length, -amount);
    return (three & 0xfffdff) == 0xc48148 ? RW_DECODED(RW_PASSES, length, amount) : RW_UNTOLD;
}

RW_FUNCTION uint64_t rw_decode(uint64_t code) {
    uint64_t landmark = rw_decode_landmark(code);
    uint32_t first = code & 0xff, before = 0, rex = 0, wide = 4;
    if (landmark)
        return landmark;
    // A prefix that changes no length counts as an instruction of its own.
    if (first == 0xf0 || first >> 1 == 0xf2 >> 1 || first >> 1 == 0x64 >> 1 ||
        (first & 0xe7) == 0x26 || (code & 0xffff) == 0x6666 || (code & 0xffff) == 0x2e66)
        return RW_DECODED(RW_PASSES, 1, 0);
    if (first == 0x66) {
        code >>= 8;
        before++;
        wide = 2;
    }
    if ((code & 0xf0) == 0x40) {
        rex = code & 0xff;
        code >>= 8;
        before++;
    }
    // VEX and EVEX prefixes, and the escapes to the other maps
    uint32_t next = code >> 8 & 0xff, map = 1, escape = 1;
    first = code & 0xff;
    if (first == 0xc5 || first == 0xc4 || first == 0x62) {
        map = first == 0xc5 ? 1 : next & 7;
        escape = first == 0xc5 ? 2 : first == 0xc4 ? 3 : 4;
        rex = RW_REX_R;
    } else if (first != 0x0f) {
        return rw_decode_opcode(code, before, rex, wide);
    } else if ((next & 0xfd) == 0x38) {
        map = next == 0x38 ? 2 : 3;
        escape = 2;
    }
    return rw_decode_escaped(code >> 8 * escape, map, before + escape, rex);
}
